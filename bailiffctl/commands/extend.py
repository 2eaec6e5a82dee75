import math
import time
from contextlib import suppress
from typing import Annotated

import typer

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Json
from bailiff.times import format_instant, parse_instant
from bailiffctl import options, stored
from bailiffctl.output import print_json, say
from bailiffctl.session import with_cluster
from bailiffctl.subjects import find_subject
from reaper import wording
from reaper.owners.chain import workload_of
from reaper.owners.kinds import known_kinds
from reaper.owners.lookup import LiveOwners
from reaper.owners.release import path_of


def command(
    target: options.Target,
    duration: Annotated[str, typer.Argument(metavar="DURATION", help="From now, such as 4h.")],
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Keep a workload's GPUs for longer, idle or not. Nothing restarts."""
    seconds = options.duration("DURATION", duration)
    result = with_cluster(kubeconfig, context, lambda kube: _extend(kube, target, namespace, seconds))
    if output is options.Format.JSON:
        print_json(result)
    else:
        say(f"{result['workload']} keeps its GPUs until at least {result['keepUntil']}.")


async def _extend(kube: Kube, target: str, namespace: str | None, seconds: float) -> Json:
    policy = await stored.read_policy(kube)
    subject = await find_subject(kube, target, namespace, policy)
    if subject.document is None:
        raise subject.missing()
    link = subject.link
    # The pod's own annotation would be lost with the pod, and one halfway up the chain is not read.
    owners = LiveOwners(kube, known_kinds(policy.owners if policy else ()), subject.namespace)
    (chain,) = await owners.chains([link])
    link = top if (top := workload_of(chain)).kind else link
    until = float(math.ceil(time.time() + seconds))
    with suppress(ValueError):
        until = max(until, parse_instant(link.item.metadata.annotations.get(names.KEEP_UNTIL, "")))
    await kube.patch(path_of(link), {"metadata": {"annotations": {names.KEEP_UNTIL: format_instant(until)}}})
    return {"namespace": subject.namespace, "workload": wording.reference(link), "keepUntil": format_instant(until)}
