"""Reads the report for the whole cluster, one namespace or one person."""

import os
from typing import Annotated

import aiohttp
import typer

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import dig
from bailiff.kube.resources import Resource
from bailiffctl.status.fleet import read_fleet
from bailiffctl.status.report import build_report
from bailiffctl.status.rows import Report

_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")

OneNamespace = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this one, which takes no other rights.")
]


async def read_report(kube: Kube, namespace: str = "", *, mine: bool = False) -> Report:
    try:
        fleet = await read_fleet(kube, namespace)
    except ApiError as error:
        if isinstance(error.__cause__, aiohttp.ClientConnectorError):
            raise ApiError(0, f"{str(error).partition(': ')[0]}: {_plainly(error.__cause__)}") from None
        if error.status != 403 or namespace:
            raise
        if not mine:
            raise ApiError(403, f"{error}. For one namespace, add: -n {kube.namespace}") from None
        fleet = await read_fleet(kube, kube.namespace)
    return build_report(fleet, await who_am_i(kube) if mine else None)


async def who_am_i(kube: Kube) -> str:
    review = await kube.create(_REVIEWS.path(), {"apiVersion": _REVIEWS.api_version, "kind": "SelfSubjectReview"})
    return str(dig(review, "status", "userInfo", "username") or "")


def _plainly(error: aiohttp.ClientConnectorError) -> str:
    """The cause in plain words, since aiohttp's own message shows Python objects."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'invalid')})"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake fails"
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or "it did not answer"
