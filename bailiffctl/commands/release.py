import sys
from typing import Annotated

import typer

from bailiff.kube.client import Kube
from bailiff.kube.objects import Json
from bailiff.text import printable
from bailiff.times import format_instant
from bailiffctl import options
from bailiffctl.output import NEGATIVE, fail, print_json, say
from bailiffctl.session import with_cluster
from bailiffctl.subjects import find_existing
from reaper.client.free import NotFreeable, free
from reaper.client.view import View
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
    async def ask_first(view: View) -> None:
        if view.is_final and not confirmed:
            raise _Unconfirmed(_consequence(view))

    subject, policy = await find_existing(kube, target, namespace)
    try:
        view, asked_at = await free(kube, subject.identity, policy, subject.kind, check=ask_first)
    except NotFreeable as objection:
        fail(f"{target} cannot be released: {objection}.", NEGATIVE)
    return {
        "namespace": subject.namespace,
        "workload": _name(view),
        "askedAt": format_instant(asked_at),
        "outcome": view.method.outcome if view.method else None,
        "final": view.is_final,
    }


def _name(view: View) -> str:
    assert view.workload
    return wording.reference(view.workload.top)


def _consequence(view: View) -> str:
    what = _name(view) + ", with every pod of its group," * bool(view.identity.group)
    if view.method is None:
        return f"Only the policy says what becomes of {what} and it may be final."
    return f"{what} will be {view.method.outcome}. That cannot be undone."
