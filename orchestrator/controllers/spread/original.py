"""What of OpenKruise must be turned off before this controller takes over."""

from contextlib import suppress

from orchestrator.kube import coexistence
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.admission import VALIDATING
from orchestrator.kube.objects.spreads import SPREAD

CONFIGURATION = "kruise-validating-webhook-configuration"
HOOK = "vworkloadspread.kb.io"

_ORIGINAL = coexistence.Original(
    "kruise-manager",
    "give OpenKruise --feature-gates=WorkloadSpread=false",
    lambda arguments, _: "WorkloadSpread=false" in arguments,
)


def warnings(api: KubeApi) -> list[str]:
    found = coexistence.warnings(api, _ORIGINAL, SPREAD)
    # Our own processes may not read it.
    with suppress(KubeError):
        configuration = api.get(VALIDATING, CONFIGURATION)
        if configuration and any(each["name"] == HOOK for each in configuration.get("webhooks", [])):
            found.append(
                f"OpenKruise's webhook {HOOK} refuses every WorkloadSpread once its feature gate is off; "
                "remove it as docs/controllers/spread.md shows"
            )
    return found
