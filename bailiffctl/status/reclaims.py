"""Recent reclaims, the latest first."""

from collections.abc import Iterator

from bailiff.times import format_instant
from bailiffctl.status.fleet import Fleet
from bailiffctl.status.rows import ReclaimRow, WorkloadRow


def list_reclaims(fleet: Fleet, workloads: list[WorkloadRow]) -> Iterator[ReclaimRow]:
    by_uid = {row.uid: row for row in workloads}
    for reclaim in reversed(fleet.state.reclaims if fleet.state else ()):
        if fleet.namespace in ("", reclaim.namespace):
            workload = by_uid.get(reclaim.uid)
            yield ReclaimRow(
                format_instant(reclaim.at),
                reclaim.namespace,
                workload.workload if workload else f"{reclaim.kind.lower()}/{reclaim.name}",
                reclaim.verb,
                reclaim.gpus,
                reclaim.outcome,
                workload.owner if workload else reclaim.owner or "unknown",
            )
