"""The findings that stand, each with its workload's name and owner."""

from collections.abc import Iterator

from bailiffctl.status.fleet import Fleet
from bailiffctl.status.pods import Listed
from bailiffctl.status.rows import FindingRow
from reaper.model.chains import workload_of


def list_findings(fleet: Fleet, pods: list[Listed]) -> Iterator[FindingRow]:
    tops = ((workload_of(pod.chain).item, pod.row) for pod in pods if fleet.findings)
    holders = {(row.namespace, top.kind, top.metadata.name): row for top, row in tops}
    for found in fleet.findings:
        if fleet.namespace in ("", found.namespace):
            pod = holders.get((found.namespace, found.kind, found.name))
            yield FindingRow(
                found.namespace,
                found.kind,
                found.name,
                found.finding,
                found.message,
                found.since,
                found.gpus,
                pod.workload if pod else f"{found.kind.lower()}/{found.name}",
                pod.owner if pod else "unknown",
            )
