"""moto's server with only Auto Scaling, EC2 and EKS, and the ways to reach it and nothing else."""

import os
import re
import threading
from collections.abc import Iterable
from functools import cache
from io import BytesIO
from typing import Any
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

from botocore.config import Config
from botocore.credentials import CredentialResolver
from botocore.session import Session
from moto.core.utils import convert_to_flask_response
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.exceptions import Forbidden
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wsgi import get_input_stream

from orchestrator.sandbox.providers.aws.responses import Responses
from orchestrator.sandbox.providers.aws.rights import Rights

REGION = "us-east-1"
_DUMMY = "sandbox"
# The access key of the account's owner, whom no policy binds.
_OWNER = "owner"
_SIGNED_FOR = re.compile(r"/(autoscaling|ec2|eks)/aws4_request")


class Server:
    def __init__(self) -> None:
        # moto has no locks of its own. Whoever touches its state holds this one.
        self.lock = threading.RLock()
        # Those of whoever comes by `env`.
        self.rights = Rights()
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True, request_handler=_QuietHandler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=[0.1], daemon=True).start()

    @property
    def env(self) -> dict[str, str]:
        """Also overrides the variables that would outrank these, in case the user's shell has them."""
        return {
            **{f"AWS_ENDPOINT_URL{service}": self.url for service in ("", "_AUTO_SCALING", "_EC2", "_EKS", "_STS")},
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_ACCESS_KEY_ID": _DUMMY,
            "AWS_SECRET_ACCESS_KEY": _DUMMY,
            "AWS_SESSION_TOKEN": _DUMMY,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def client(self, service: str) -> Any:
        """Acts as the account's owner. Ignores the user's profile, files and proxy."""
        no_file = (None, None, os.devnull, None)
        session = Session({"profile": (None, None, None, None), "config_file": no_file, "credentials_file": no_file})
        # The search for credentials and the `auto` defaults mode are what would ask the instance metadata service.
        session.register_component("credential_provider", CredentialResolver([]))
        session.set_config_variable("defaults_mode", "legacy")
        return session.create_client(
            service,
            region_name=REGION,
            endpoint_url=self.url,
            aws_access_key_id=_OWNER,
            aws_secret_access_key=_DUMMY,
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # Some of moto's other services run containers or call URLs.
        authorization = environ.get("HTTP_AUTHORIZATION", "")
        if (signed := _SIGNED_FOR.search(authorization)) is None:
            return Forbidden("The sandbox serves only autoscaling, ec2 and eks.")(environ, start_response)
        service, operation = signed[1], _operation(signed[1], environ)
        with self.lock:
            refusal = None if f"Credential={_OWNER}/" in authorization else self.rights.refusal(service, operation)
            return (refusal or _app(service))(environ, start_response)


def _operation(service: str, environ: WSGIEnvironment) -> str:
    """Leaves the body to be read again."""
    if service == "eks":
        is_describe = environ["REQUEST_METHOD"] == "GET" and "/node-groups/" in environ["PATH_INFO"]
        return "DescribeNodegroup" if is_describe else "*"
    body = get_input_stream(environ).read()
    environ["wsgi.input"] = BytesIO(body)
    return parse_qs(body.decode()).get("Action", [""])[0]


@cache
def _app(service: str) -> Any:
    app = create_backend_app(service)
    if service == "autoscaling":
        app.view_functions = dict.fromkeys(app.view_functions, convert_to_flask_response(Responses.dispatch))
    return app


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        pass
