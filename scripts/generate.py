"""Writes the files that are derived from the code: `make generate`. A test checks that they are current."""

import json
from pathlib import Path
from typing import Any

import yaml

from orchestrator import controllers
from orchestrator.cli import installing
from orchestrator.controllers.disruption.access.rights import GRANTS
from orchestrator.kube.objects.permissions import rules
from orchestrator.sdk.running import webhook_permissions, worker_permissions
from orchestrator.settings import PREFIX, Settings
from orchestrator.web import access

ROOT = Path(__file__).parent.parent
# The chart decides the others.
CHART_SETTINGS = [
    "LOG_LEVEL",
    "LOG_FORMAT",
    "PLACEHOLDER_IMAGE",
    "REBOOT_IMAGE",
    "RATE_LIMIT",
    "MAX_REQUEUE_NUM",
    "MAX_WORKFLOW_NODES",
    "SPREAD_RECOVERY_SECONDS",
]
NOTICE = "Written by `make generate`."


def rbac() -> str:
    every = controllers.load_all()
    document = {
        "controllers": {each.name: rules(worker_permissions(each)) for each in every},
        "webhooks": {each.name: rules(webhook_permissions(each)) for each in every if each.webhook},
        "server": {"always": rules(access.permissions())}
        | {each.name: rules(access.permissions(each)) for each in every},
        "install": rules(installing.install_permissions(every)),
        "uninstall": rules(installing.uninstall_permissions(every)),
        "rights": {name: rules(granted) for name, granted in GRANTS.items()},
    }
    return f"# {NOTICE}\n" + yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120)


def values_schema() -> str:
    """From the defaults, so that Helm refuses a misspelt value."""

    def schema(default: Any, name: str = "") -> dict[str, Any]:
        if isinstance(default, dict) and default and name != "resources":
            fields = {key: schema(value, key) for key, value in default.items()}
            return {"type": "object", "additionalProperties": False, "properties": fields}
        kind = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}[type(default)]
        return {"type": ["string", "integer"] if name == "tag" else kind}

    values = yaml.safe_load((ROOT / "chart/values.yaml").read_text())
    root = schema(values | {"global": {}})
    pool, controller = root["properties"]["workers"], {"$ref": "#/definitions/controller"}
    root["properties"]["settings"]["propertyNames"] = {"enum": CHART_SETTINGS}
    # `helm upgrade --reuse-values` brings this from a release that an earlier chart stored.
    root["properties"]["redis"]["properties"]["persistence"] = {"type": "object"}
    root["definitions"] = {"controller": schema({"enabled": True, "extraRules": []})}
    root["definitions"]["controller"]["properties"]["workers"] = pool
    root["properties"]["controllers"]["properties"] = dict.fromkeys(controllers.NAMES, controller)
    return (
        json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "$comment": NOTICE, **root}, indent=1) + "\n"
    )


def settings() -> str:
    rows = []
    for name, field in Settings.model_fields.items():
        default = "~/.local/state/orchestrator" if name == "home" else field.default
        shown = "" if default is None else f"`{str(default).lower() if isinstance(default, bool) else default}`"
        rows.append(f"| `{PREFIX}{name.upper()}` | {shown} | {field.description} |\n")
    return (
        f"<!-- {NOTICE} -->\n# Settings\n\n"
        "Most are also flags. Keep secrets in variables, since other users can see a process's flags.\n\n"
        "| Variable | Default | Meaning |\n|---|---|---|\n"
        + "".join(rows)
        + "\n`KUBECONFIG` names the cluster, and `FLOWER_BASIC_AUTH` is Flower's `user:password`.\n"
    )


FILES = {"chart/files/rbac.yaml": rbac, "chart/values.schema.json": values_schema, "docs/settings.md": settings}

if __name__ == "__main__":
    for path, content in FILES.items():
        (ROOT / path).write_text(content())
