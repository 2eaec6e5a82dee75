"""Reads the report for the whole cluster, one namespace or one person."""

from typing import Annotated

import typer

from bailiff.kube.client import ApiError, Kube
from bailiffctl.fleet import read_fleet
from bailiffctl.report import Report, build_report
from bailiffctl.status.caller import who_am_i

OneNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one, which takes no other rights.")
]


async def read_report(kube: Kube, namespace: str = "", *, mine: bool = False) -> Report:
    try:
        fleet = await read_fleet(kube, namespace)
    except ApiError as error:
        if error.status != 403 or namespace:
            raise
        if not mine:
            raise ApiError(403, f"{error}. For one namespace, add: -n {kube.namespace}") from None
        fleet = await read_fleet(kube, kube.namespace)
    return build_report(fleet, await who_am_i(kube) if mine else None)
