"""Runs the command line, and turns errors into one line and an exit code."""

import gc
import sys


def main(name: str = "orchestrator") -> None:
    # Most of a short command's time goes on imports and on exiting, where there is no garbage to find.
    gc.set_threshold(50_000)
    from orchestrator.api.errors import OrchestratorError
    from orchestrator.cli.main import app
    from orchestrator.cli.views.output import note

    try:
        app(prog_name=name)
    except OrchestratorError as error:
        note(f"error: {error}")
        sys.exit(error.exit_code)
    finally:
        gc.freeze()


def as_kubectl_plugin() -> None:
    main("kubectl orchestrator")


if __name__ == "__main__":
    main()
