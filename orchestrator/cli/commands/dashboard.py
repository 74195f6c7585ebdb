"""`orchestrator dashboard`."""

from typing import Annotated

import typer
from typer import Option

from orchestrator.cli.flags.common import Context, Server


def dashboard(
    browser: Annotated[bool, Option(help="Open the page, and not only print its address.")] = True,
    port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="On loopback.  [default: a free one]")] = 0,
    context: Context = None,
    server: Server = None,
) -> None:
    """Open the dashboard, signed in with your own rights. It is served until you press Ctrl-C."""
    import webbrowser
    from threading import Thread

    from orchestrator import processes
    from orchestrator.cli import dashboard_relay

    processes.interrupt_on_stop()
    with dashboard_relay.Relay(dashboard_relay.upstream(server, context), port) as relay:
        typer.echo(f"The dashboard of {relay.upstream.address} is at {relay.link}\nPress Ctrl-C to stop.")
        if browser:
            # A browser in the terminal would not return.
            Thread(target=webbrowser.open, args=[relay.single_use_link], daemon=True).start()
        try:
            relay.serve_forever()
        except KeyboardInterrupt:
            return
