"""`restoreWhen: available`: a workload lends its GPUs, and gets them back once they are free and nobody waits."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bailiff.kube.client import Kube
from bailiff.kube.objects import Meta, Pod
from bailiff.kube.resources import PODS
from bailiff.policy.model import Policy
from bailiff.times import DAY
from reaper.contention import Floor
from reaper.holders import slim_pod
from reaper.lifecycle.history import Loan, Reclaim
from reaper.workloads import Workload

LONGEST = 30 * DAY


async def loan_of(kube: Kube, workload: Workload, generation: int, at: float) -> Loan:
    """Records a loan with each pod's scheduling needs, read live since the cache drops them once a pod is bound."""
    alike: dict[object, list[Pod]] = {}
    for pod in workload.pods:
        alike.setdefault((pod.metadata.controller, repr(pod.spec.containers)), []).append(pod)
    shapes = []
    for pods in alike.values():
        whole = await kube.get(PODS.path(workload.meta.namespace, pods[0].metadata.name), Pod)
        slim = slim_pod(replace(whole, spec=replace(whole.spec, node_name="")))
        requests = {key: value for key, value in slim.metadata.annotations.items() if "/" not in key}  # KAI's
        shapes.append((len(pods), Pod(Meta(annotations=requests), slim.spec)))
    top, meta = workload.top.item, workload.meta
    return Loan(at, top.api_version, top.kind, meta.namespace, meta.name, meta.uid, generation, tuple(shapes))


def still_open(loans: Iterable[Loan], reclaims: Sequence[Reclaim], now: float) -> tuple[Loan, ...]:
    outcomes = {reclaim.uid: reclaim.outcome for reclaim in reclaims}
    return tuple(
        loan
        for loan in loans
        if outcomes.get(loan.uid) not in ("restored", "undone", "failed") and now - loan.reclaimed_at < LONGEST
    )


def with_room(loans: Iterable[Loan], waiting: Sequence[Pod], floor: Floor) -> list[Loan]:
    """The loans that fit on GPUs that are free and that no waiting pod could use. The oldest loan is placed first."""
    shapes = {repr(pod.spec): pod for pod in waiting}.values()
    floor.close(lambda node: floor.is_full(node) or any(floor.could_ever_hold(node, pod) for pod in shapes))
    fitting, hopeless = [], set()
    for loan in loans:
        if (shape := repr(loan.pods)) not in hopeless:
            if floor.place_all([pod for count, pod in loan.pods for _ in range(count)]):
                fitting.append(loan)
            else:
                hopeless.add(shape)
    return fitting


def calm_needed(loan: Loan, reclaims: Iterable[Reclaim], policy: Policy) -> float:
    """How long the GPUs must have been free before a restore. It doubles with each loan of a day, against flapping."""
    earlier = sum(reclaim.uid == loan.uid and 0 < loan.reclaimed_at - reclaim.at < DAY for reclaim in reclaims)
    return policy.telemetry.max_gap * 2.0 ** min(earlier, 4)
