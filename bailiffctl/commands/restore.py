from typing import Annotated

import typer

from bailiff.kube.client import Kube
from bailiff.kube.objects import Json
from bailiffctl import options, stored
from bailiffctl.output import NEGATIVE, fail, local_time, print_json, say
from bailiffctl.session import with_cluster
from bailiffctl.subjects import find_subject
from reaper.act.restore import NotRestorable, restore
from reaper.tell import wording


def command(
    target: Annotated[str, typer.Argument(metavar="KIND/NAME")],
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Undo a reclaim. The workload starts with a fresh idle clock."""
    try:
        result = with_cluster(kubeconfig, context, lambda kube: _restore(kube, target, namespace))
    except NotRestorable as error:
        fail(f"{target} cannot be restored: {error}", NEGATIVE)
    if output is options.Format.JSON:
        print_json(result)
    else:
        when = local_time(result["reclaimedAt"])
        say(f"{result['workload']} is restored, with a fresh idle clock. It was reclaimed at {when}.")


async def _restore(kube: Kube, target: str, namespace: str | None) -> Json:
    subject = await find_subject(kube, target, namespace, await stored.read_policy(kube))
    if subject.kind.kind == "Pod":
        raise NotRestorable("a pod cannot come back. Name its workload as KIND/NAME, or create the pod again")
    if subject.document is None:
        raise subject.missing()
    record = await restore(kube, subject.kind, subject.path)
    return {"namespace": subject.namespace, "workload": wording.reference(subject.link), "reclaimedAt": record.at}
