from typing import Annotated

import typer

from bailiffctl import options
from bailiffctl.session import run_service
from reaper.loop import serve


def command(
    host: options.Host = "",
    metrics_port: options.MetricsPort = 8080,
    lease_duration: Annotated[str, typer.Option(help="How long other replicas wait for a silent leader.")] = "30s",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Run the reaper."""
    seconds = options.duration("--lease-duration", lease_duration)
    run_service(kubeconfig, context, lambda kube: serve(kube, host, metrics_port, seconds))
