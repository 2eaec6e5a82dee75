from typing import Annotated

import typer

from bailiffctl import options
from bailiffctl.session import run_service
from certs.rotation import Lifetimes
from webhook.server import serve


def command(
    host: options.Host = "",
    port: Annotated[int, typer.Option(min=1, max=65535, help="For /mutate and /validate, over TLS.")] = 8443,
    metrics_port: options.MetricsPort = 8080,
    cert_lifetime: Annotated[str, typer.Option(help="Renewed after half of this.")] = "90d",
    ca_lifetime: Annotated[str, typer.Option(help="Replaced after half of this.")] = "3650d",
    external_certificate: Annotated[
        bool,
        typer.Option("--external-certificate", help="Only serve what cert-manager or the like puts in the Secret."),
    ] = False,
    drain: Annotated[str, typer.Option(help="How long to keep answering after SIGTERM.")] = "5s",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Run the admission webhook."""
    lifetimes = Lifetimes(
        options.duration("--cert-lifetime", cert_lifetime, 5), options.duration("--ca-lifetime", ca_lifetime, 10)
    )
    seconds = options.duration("--drain", drain, 0)
    run_service(
        kubeconfig,
        context,
        lambda kube: serve(kube, host, port, metrics_port, None if external_certificate else lifetimes, seconds),
    )
