"""A real Prometheus, with one alert that a test can set off."""

import json
import os
from contextlib import suppress

import urllib3

from orchestrator import processes
from orchestrator.sdk.testing.waiting import eventually
from tests.support import tools
from tests.support.servers.receiver import Receiver


class Prometheus:
    def __init__(self, folder):
        self._shop, (port,) = Receiver(), processes.free_ports(1)
        self.url = f"http://127.0.0.1:{port}"
        self._shop.answer, self._shop.answer_headers = "shop_errors 0\n", {"Content-Type": "text/plain; version=0.0.4"}
        alert = {"alert": "ShopIsDown", "expr": "shop_errors > 0", "labels": {"team": "shop"}}
        target = {"job_name": "shop", "static_configs": [{"targets": [f"127.0.0.1:{self._shop.server_port}"]}]}
        intervals = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        (folder / "rules.json").write_text(json.dumps({"groups": [{"name": "shop", "rules": [alert]}]}))
        config = {"global": intervals, "rule_files": ["rules.json"], "scrape_configs": [target]}
        (folder / "prometheus.json").write_text(json.dumps(config))
        flags = [f"--config.file={folder}/prometheus.json", f"--storage.tsdb.path={folder}/series"]
        command = [tools.locate("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
        self._process = processes.spawn(command, os.environ, folder / "prometheus.log")
        eventually(lambda: self.query("shop_errors"))

    def query(self, text):
        with suppress(urllib3.exceptions.HTTPError, ValueError):
            answer = urllib3.request("GET", f"{self.url}/api/v1/query", fields={"query": text}, retries=False)
            return answer.json()["data"]["result"]

    def fire(self, node):
        self._shop.answer = f'shop_errors{{node="{node}"}} 1\n'
        eventually(lambda: self.query(f'ALERTS{{alertstate="firing",node="{node}"}}'))

    def close(self):
        processes.stop([self._process], grace=0)
        self._shop.close()
