from typing import Annotated

import typer

from bailiff.kube.client import Kube
from bailiffctl import options
from bailiffctl.output import print_json
from bailiffctl.session import with_cluster
from bailiffctl.status.rows import Report
from bailiffctl.status.scope import OneNamespace, read_report
from bailiffctl.status.text import print_report


def command(
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: OneNamespace = None,
    mine: Annotated[
        bool, typer.Option("--mine", help="Only your own workloads: in all namespaces, or else the context's.")
    ] = False,
) -> None:
    """Show who holds which GPUs, counted in cards, and until when."""

    async def read(kube: Kube) -> Report:
        return await read_report(kube, namespace or "", mine=mine)

    report = with_cluster(kubeconfig, context, read)
    if output is options.Format.JSON:
        print_json(report)
    else:
        print_report(report)
