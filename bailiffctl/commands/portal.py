from typing import Annotated

import typer

from bailiffctl import options
from bailiffctl.session import run_service
from portal.server import serve


def command(
    host: options.Host = "",
    port: Annotated[int, typer.Option(min=1, max=65535, help="For the pages, over plain HTTP.")] = 8788,
    metrics_port: options.MetricsPort = 8080,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Run the portal: the page behind the link in a notice."""
    run_service(kubeconfig, context, lambda kube: serve(kube, host, port, metrics_port))
