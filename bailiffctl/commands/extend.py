import math
import time
from typing import Annotated

import typer

from bailiff.kube.client import Kube
from bailiff.kube.objects import Json
from bailiff.times import format_instant
from bailiffctl import options
from bailiffctl.output import NEGATIVE, fail, local_time, print_json, say
from bailiffctl.session import with_cluster
from bailiffctl.subjects import find_existing
from reaper.client.keep import AlreadyReclaimed, NotExtendable, keep
from reaper.tell import wording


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
    try:
        result = with_cluster(kubeconfig, context, lambda kube: _extend(kube, target, namespace, seconds))
    except NotExtendable as error:
        hint = (
            f" To get it back: {wording.restore_command(error.workload)}" if isinstance(error, AlreadyReclaimed) else ""
        )
        fail(f"{target} cannot be extended: {error}{hint}", NEGATIVE)
    if output is options.Format.JSON:
        print_json(result)
    else:
        say(f"{result['workload']} keeps its GPUs until at least {local_time(result['keepUntil'])}.")


async def _extend(kube: Kube, target: str, namespace: str | None, seconds: float) -> Json:
    subject, policy = await find_existing(kube, target, namespace)
    link, until = await keep(kube, subject.identity, math.ceil(time.time() + seconds), policy, subject.kind)
    return {"namespace": subject.namespace, "workload": wording.reference(link), "keepUntil": format_instant(until)}
