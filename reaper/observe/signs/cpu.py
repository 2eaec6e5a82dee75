"""A pod that uses the CPU is alive. Every pod that a reclaim would stop counts, with GPUs or without."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Pod
from bailiff.policy.model import Policy
from bailiff.service import contained
from bailiff.text import counted
from reaper.model.signs import Life, Sign, SourceHealth, together
from reaper.model.workloads import Workload
from reaper.observe.companions import with_companions
from reaper.observe.signs.sources import Meter, Survey, Usage, patience
from reaper.observe.telemetry.http import FetchError

_AT_ONCE = 8
_ROUNDING = 2.0  # start times are in whole seconds


class CpuSource:
    """Reads the first of its meters that the cluster has."""

    def __init__(self, kube: Kube, meters: Sequence[Meter]) -> None:
        self._kube, self._meters = kube, meters

    async def read(self, workloads: Sequence[Workload], policy: Policy, now: float) -> Survey:
        if all(idle.cpu_cores is None for idle in (policy.idle, *(profile.idle for profile in policy.profiles))):
            return Survey({})
        asked = [workload for workload in workloads if workload.cpu_cores is not None]
        lives: dict[str, Life] = {}
        faults: list[str] = []
        meter = self._meters[0]
        try:
            async with asyncio.timeout(patience(policy)):
                for meter in self._meters:
                    if await meter.look_for(policy, now):
                        await self._measure(meter, asked, lives, faults, policy, now)
                        break
                else:
                    return Survey({}, [SourceHealth(f"CPU use ({meter.name})", present=False)])
        except (ApiError, FetchError, TimeoutError) as error:
            faults.append(_cause(error))
        fault = min(faults, default="")
        unread = Life(doubt=f"reading CPU use from {meter.name} fails: {fault or 'see the log'}")
        return Survey(
            {w.uid: lives.get(w.uid, unread) for w in asked}, [SourceHealth(f"CPU use ({meter.name})", True, fault)]
        )

    async def _measure(
        self, meter: Meter, asked: list[Workload], lives: dict[str, Life], faults: list[str], policy: Policy, now: float
    ) -> None:
        """Fills in `lives` as it goes, so that a namespace that fails or is slow costs the others nothing."""
        by_namespace = defaultdict(list)
        for workload in asked:
            by_namespace[workload.meta.namespace].append(workload)
        names, size = sorted(by_namespace), meter.namespaces_at_once
        queue = [names[start : start + size] for start in range(0, len(names), size)]
        turns = asyncio.Semaphore(_AT_ONCE)

        async def judge(namespace: str, usage: Mapping[tuple[str, str], Usage]) -> None:
            with contained("CPU use not judged", namespace=namespace):  # its workloads then count as unread
                try:
                    async with turns:
                        workloads = await with_companions(self._kube, by_namespace[namespace], policy)
                    lives.update({w.uid: life_of(w, usage, meter.name, now) for w in workloads})
                except ApiError as error:
                    faults.append(f"the pods that go with it cannot be listed: {_cause(error)}")

        async def measure(namespaces: list[str]) -> None:
            with contained("CPU use not read", namespace=namespaces[0]):
                try:
                    async with turns:
                        usage = await meter.read(namespaces, policy, now)
                    await asyncio.gather(*(judge(namespace, usage) for namespace in namespaces))
                except (ApiError, FetchError) as error:
                    faults.append(_cause(error))

        await asyncio.gather(*map(measure, queue))


def life_of(workload: Workload, usage: Mapping[tuple[str, str], Usage], meter: str, now: float) -> Life:
    threshold = workload.cpu_cores or 0
    return together(
        _life_of_pod(pod, usage.get((pod.metadata.namespace, pod.metadata.name)), threshold, meter, now)
        for pod in workload.pods
    )


def _life_of_pod(pod: Pod, usage: Usage | None, threshold: float, meter: str, now: float) -> Life:
    name, status = pod.metadata.name, pod.status
    if usage and (cores := sum(usage.cores.values())) > threshold:
        return Life(Sign(now, f"pod {name} used {counted(cores, 'CPU core')}"))
    for container in status.container_statuses + status.init_container_statuses:
        if running := container.state.running:
            # Usage is kept by name, so figures from before the start are those of an earlier pod.
            started = running.started_at.timestamp() if running.started_at else 0
            if not usage or container.name not in usage.cores or (usage.since or now) < started - _ROUNDING:
                return Life(doubt=f"there is no fresh CPU use of pod {name} in {meter}")
    return Life()


def _cause(error: Exception) -> str:
    """Describes a failure for a pod condition, so the text holds no address and stays the same while the fault does."""
    if isinstance(error, ApiError) and error.status:
        return f"it answers {error.status}"
    return str(error) if isinstance(error, FetchError) else "it does not answer in time"
