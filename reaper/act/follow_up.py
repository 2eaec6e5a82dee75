"""What came of each reclaim: did the GPUs come free, and did something put the workload back?"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

import structlog

from bailiff.kube.client import Kube
from bailiff.kube.objects import Json, dig
from bailiff.times import DAY, MINUTE, format_instant, moment
from reaper.model.chains import path_of
from reaper.model.kinds import END
from reaper.model.reasons import Obstacle, Reason
from reaper.model.reclaims import OPEN, Outcome, Reclaim
from reaper.model.record import record_on
from reaper.model.workloads import Workload
from reaper.observe.releases import still_released
from reaper.store.state import StateStore

log = structlog.get_logger()
Name = tuple[str, str, str]  # namespace, kind and name: a recreated workload has a new UID

BACK_OFF_AFTER = 2  # undone reclaims within BACK_OFF_FOR
BACK_OFF_FOR = DAY
_PEOPLE = re.compile(r"kubectl|k9s|gpu-bailiff")
_MACHINES = re.compile(r"controller|operator|argocd|flux|keda")
_FASTER_THAN_PEOPLE = 2 * MINUTE


def name_of(workload: Workload) -> Name:
    return workload.meta.namespace, workload.top.item.kind, workload.meta.name


class FollowUp:
    def __init__(self, kube: Kube, store: StateStore) -> None:
        self._kube, self._store = kube, store
        self._checked: dict[Name, str] = {}  # the resourceVersion at which a stuck workload was still released

    async def run(self, workloads: Iterable[Workload], pods: Mapping[str, object], now: float) -> list[Workload]:
        """Settles what can be settled. Returns the workloads that are back, which start with a fresh clock."""
        latest = {(r.namespace, r.kind, r.name): r for r in self._store.state.reclaims}
        open_ = {name: r for name, r in latest.items() if r.outcome in OPEN}
        present = {name_of(workload): workload for workload in workloads} if open_ else {}
        self._checked = {name: version for name, version in self._checked.items() if name in open_}
        back = []
        for name, reclaim in open_.items():
            workload = present.get(name)
            if workload and self._checked.get(name) == workload.meta.resource_version and reclaim.outcome == "stuck":
                continue
            if workload and workload.top.kind and (found := await self._is_back(workload, reclaim, now)):
                self._settle(reclaim, *found)
                back.append(workload)
            elif not workload and reclaim.pod not in pods:
                self._settle(reclaim, "freed")
            elif reclaim.outcome == "pending" and now > reclaim.free_by:
                self._settle(reclaim, "stuck")
            elif workload and reclaim.outcome == "stuck":
                self._checked[name] = workload.meta.resource_version
        return back

    def _settle(self, reclaim: Reclaim, outcome: Outcome, by: str = "") -> None:
        if outcome != reclaim.outcome:
            log.info(
                "reclaim outcome",
                namespace=reclaim.namespace,
                workload=f"{reclaim.kind}/{reclaim.name}",
                outcome=outcome,
                by=by,
            )
            self._store.settle(reclaim, outcome, by)

    async def _is_back(self, workload: Workload, reclaim: Reclaim, now: float) -> tuple[Outcome, str] | None:
        document = await self._kube.find(path_of(workload.top), Json)
        if document is None or dig(document, "metadata", "deletionTimestamp"):
            return None
        field: tuple[str, ...] = ()
        # Then the reaper may have stopped between its state and its writes, or between two of those.
        untouched = reclaim.outcome != "freed" and any(
            m.holder.uid == reclaim.pod and not m.holder.pod.metadata.deletion_timestamp for m in workload.members
        )
        if document["metadata"]["uid"] == reclaim.uid:
            if reclaim.verb != "release":
                return None if END.is_set(document) else ("failed", "")
            record = None
            with suppress(ValueError):
                record = record_on(document)
            if record is None:  # `restore` removed it, or the reaper stopped before it wrote one
                manager = _last_writer(document, ())
                replaced = _MACHINES.search(manager) and manager != "kube-controller-manager"
                return (
                    ("undone", manager)
                    if replaced and _written_at(document, manager) >= format_instant(reclaim.at)
                    else ("failed" if untouched else "restored", "")
                )
            if await still_released(self._kube, document, record):
                return None
            field = record.field
            if record.kueue:
                document, field = (
                    await self._kube.find(record.kueue.path(reclaim.namespace), Json) or document,
                    ("spec", "active"),
                )
            elif field[0] == "status":  # Volcano acts on a Command in its own time, and does not say who sent one
                if untouched and now > reclaim.free_by:
                    return "failed", ""
                return ("restored", "") if reclaim.outcome == "freed" else None
        if reclaim.server:  # only its user starts a server
            return "restored", ""
        manager = _last_writer(document, field)
        if untouched and _written_at(document, manager) < format_instant(reclaim.at):
            return "failed", ""
        automatic = not _PEOPLE.match(manager) and (_MACHINES.search(manager) or now - reclaim.at < _FASTER_THAN_PEOPLE)
        return ("undone" if automatic else "restored"), manager

    def holds(self, now: float) -> dict[Name, Obstacle]:
        """The workloads that must be left alone because of an earlier reclaim."""
        holds: dict[Name, Obstacle] = {}
        undone: dict[Name, list[Reclaim]] = {}
        for reclaim in self._store.state.reclaims:
            name = (reclaim.namespace, reclaim.kind, reclaim.name)
            holds.pop(name, None)
            if reclaim.outcome == "pending":
                holds[name] = Obstacle(Reason.RECLAIMED, "it is being reclaimed")
            elif reclaim.outcome == "stuck":
                cause = "its controller has not removed the pods, or a grace period, finalizer or node holds them"
                holds[name] = Obstacle(Reason.NOT_FREED, f"it was reclaimed at {moment(reclaim.at)}, but {cause}")
            elif reclaim.outcome == "undone":
                earlier = [other for other in undone.get(name, []) if reclaim.at - other.at < BACK_OFF_FOR]
                undone[name] = [*earlier, reclaim]
                if len(undone[name]) >= BACK_OFF_AFTER and now < (until := reclaim.at + BACK_OFF_FOR):
                    who = reclaim.undone_by or "another controller"
                    detail = f"{who} undid {len(undone[name])} reclaims; the next waits until {moment(until)}"
                    holds[name] = Obstacle(Reason.BACKED_OFF, detail)
        return holds


def _entries(document: Json) -> list[Json]:
    return [entry for entry in dig(document, "metadata", "managedFields") or [] if entry.get("subresource") != "status"]


def _written_at(document: Json, manager: str) -> str:
    return max((entry.get("time", "") for entry in _entries(document) if entry.get("manager") == manager), default="")


def _last_writer(document: Json, field: tuple[str, ...]) -> str:
    """Whoever owns the field, or else wrote last. Removing a field leaves no owner."""
    entries = [entry for entry in _entries(document) if entry.get("manager") != "gpu-bailiff"]
    owners = [
        entry for entry in entries if field and dig(entry, "fieldsV1", *(f"f:{key}" for key in field)) is not None
    ]
    return str(max(owners or entries, key=lambda entry: entry.get("time", ""), default={}).get("manager", ""))
