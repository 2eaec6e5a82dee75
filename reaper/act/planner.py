"""Works out where pods would fit, counting the CPU and memory of other pods, which only the API server knows."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

import structlog

from bailiff.kube.client import ApiError
from bailiff.kube.objects import Pod
from bailiff.kube.resources import PODS, UNFINISHED
from bailiff.policy.model import Policy
from reaper.decide.placement import Load, Placement, compute_load
from reaper.model.workloads import Workload
from reaper.observe.inventory import Inventory

log = structlog.get_logger()
T = TypeVar("T")

_ROUNDS = 6
_REMEMBERED_SWEEPS = 20


class Planner:
    """A first plan assumes that unread nodes are empty. The nodes that it uses are then read, and it is made again."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        # Remembered, so that a search among many full nodes gets further in each sweep.
        self._read: dict[str, tuple[float, dict[str, Load]]] = {}

    async def plan(
        self,
        planner: Callable[[Placement], T],
        workloads: Iterable[Workload],
        policy: Policy,
        leaving: Collection[str] = (),
    ) -> T | None:
        """Runs `planner` until its plan rests only on freshly read nodes. None if no plan could be confirmed."""
        started, workloads = time.time(), list(workloads)
        oldest = started - _REMEMBERED_SWEEPS * policy.telemetry.interval
        self._read = {node: read for node, read in self._read.items() if read[0] > oldest}
        fresh: set[str] = set()
        for _ in range(_ROUNDS):
            compute = {node: loads for node, (_, loads) in self._read.items()}
            placement = Placement(workloads, leaving, self._inventory.nodes, policy.requests, compute)
            plan = planner(placement)
            if not (unread := placement.relied_on - fresh):
                return plan
            try:
                await asyncio.gather(*map(self._read_node, unread))
            except ApiError as error:
                log.warning("a node's pods cannot be listed", cause=str(error))
                break
            fresh |= unread
        return None

    async def _read_node(self, node: str) -> None:
        params = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED['fieldSelector']}"}
        loads = {
            pod.metadata.uid: compute_load(pod)
            async for page in self._inventory.kube.pages(PODS.path(), Pod, params)
            for pod in page.items or ()
            if not pod.metadata.deletion_timestamp
        }
        self._read[node] = (time.time(), loads)
