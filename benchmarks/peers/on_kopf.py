"""On Kopf, as its documentation would have it, with the posting of Events off."""

import kopf


@kopf.on.startup()
def configure(settings, **_):
    settings.posting.enabled = False


@kopf.on.create("bench.orchestrator.dev", "v1", "widgets")
async def mark(patch, **_):
    patch.status["seen"] = True


if __name__ == "__main__":
    kopf.run(standalone=True, clusterwide=True)
