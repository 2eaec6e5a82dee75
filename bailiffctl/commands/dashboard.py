from typing import Annotated

import typer

from bailiff.kube.client import Kube
from bailiff.service import stop_signal
from bailiffctl import options
from bailiffctl.dashboard import Dashboard
from bailiffctl.fleet import read_fleet
from bailiffctl.output import fail, say
from bailiffctl.report import Report, build_report
from bailiffctl.session import with_cluster


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. With 0, any that is free.")] = 8787,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Serve a read-only page of the fleet on this machine."""
    try:
        with_cluster(kubeconfig, context, lambda kube: _serve(kube, port))
    except OSError as error:
        fail(f"cannot listen on port {port} ({error.strerror}); choose another with --port")


async def _serve(kube: Kube, port: int) -> None:
    async def read() -> Report:
        return build_report(await read_fleet(kube))

    stop, dashboard = stop_signal(), Dashboard(read)
    await dashboard.report()  # no cluster or no rights is said here, not in the browser
    runner = await dashboard.start(port)
    say(f"The dashboard is at http://127.0.0.1:{runner.addresses[0][1]}/ until Ctrl-C.")
    await stop.wait()
    await runner.cleanup()
