import sys
import time
from typing import Annotated

import typer

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json
from bailiff.text import printable
from bailiff.times import format_instant
from bailiffctl import options, stored
from bailiffctl.output import NEGATIVE, fail, print_json, say
from bailiffctl.session import with_cluster
from bailiffctl.subjects import find_subject
from reaper.client import free
from reaper.client.view import Standing, standing_of
from reaper.tell import wording


class _Unconfirmed(Exception):
    pass


def command(
    target: options.Target,
    namespace: options.Namespace = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first where it cannot be undone.")] = False,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Give an idle workload's GPUs back now, without waiting for its deadline."""
    try:
        result = with_cluster(kubeconfig, context, lambda kube: _release(kube, target, namespace, yes))
    except _Unconfirmed as question:
        if not sys.stdin.isatty():
            fail(f"{question} To go ahead, add --yes.", NEGATIVE)
        typer.confirm(f"{printable(str(question))} Go ahead?", abort=True, err=True)
        result = with_cluster(kubeconfig, context, lambda kube: _release(kube, target, namespace, True))
    if output is options.Format.JSON:
        print_json(result)
    else:
        outcome = result["outcome"] or "reclaimed"
        say(f"Asked for {result['workload']} to be {outcome}. The reaper does that shortly, if it is still idle.")


async def _release(kube: Kube, target: str, namespace: str | None, confirmed: bool) -> Json:
    for _ in range(3):
        try:
            return await _ask(kube, target, namespace, confirmed)
        except ApiError as error:
            if error.status != 409:  # its controller was writing its status
                raise
    return await _ask(kube, target, namespace, confirmed)


async def _ask(kube: Kube, target: str, namespace: str | None, confirmed: bool) -> Json:
    policy = await stored.read_policy(kube)
    subject = await find_subject(kube, target, namespace, policy)
    if subject.document is None:
        raise subject.missing()
    standing = await standing_of(kube, subject.link, policy)
    if standing is None:
        fail(f"{target} cannot be released: it is not a workload that holds GPUs.", NEGATIVE)
    if objection := free.objection(standing, time.time()):
        fail(f"{target} cannot be released: {objection}.", NEGATIVE)
    if free.is_final(standing) and not confirmed:
        raise _Unconfirmed(_consequence(standing))
    return {
        "namespace": subject.namespace,
        "workload": wording.reference(standing.workload.top),
        "askedAt": format_instant(await free.ask(kube, standing)),
        "outcome": standing.method.outcome if standing.method else None,
        "final": free.is_final(standing),
    }


def _consequence(standing: Standing) -> str:
    what = wording.reference(standing.workload.top) + (", with every pod of its group," * bool(standing.workload.group))
    if standing.method is None:
        return f"Only the policy says what becomes of {what} and it may be final."
    return f"{what} will be {standing.method.outcome}. That cannot be undone."
