"""Stores the current findings for the commands to read, and announces each finding once for each workload."""

import asyncio
from collections import Counter
from collections.abc import Collection

import structlog

from bailiff.kube.client import Kube
from bailiff.kube.events import record_event
from bailiff.policy.model import Policy
from bailiff.times import HOUR, format_instant
from reaper.account.archive import LedgerFiles
from reaper.account.findings.finder import Detections
from reaper.account.findings.finding import FINDINGS, Detection, Finding, StoredFindings, findings_in
from reaper.account.findings.never_reclaimed import NeverReclaimed
from reaper.model.documents import compress
from reaper.model.identity import short
from reaper.store.configmap import Superseded, TooNew
from reaper.tell.reporter import Reporter

log = structlog.get_logger()

MAX_STORED = 5000  # the findings about the most GPUs are kept
_MAX_BYTES = 512 * 1024
_TOLD_AT_ONCE = 50
_REMEMBERED_FOR = HOUR  # after the workload last held GPUs: a rollout leaves it without for a moment


class FindingsPublisher:
    def __init__(self, kube: Kube, reporter: Reporter, hoarding: NeverReclaimed) -> None:
        self._hoarding, self._recalled = hoarding, False
        self._kube, self._reporter, self._files = kube, reporter, LedgerFiles(kube, FINDINGS)
        self._detections: Detections = {}
        self._present: Collection[str] = ()
        self._now = 0.0
        self._told: dict[str, float] | None = None  # findings already announced, and when each workload was last seen
        self._shown, self._unknown = 0, StoredFindings().unknown
        self._sweeps = 0  # since the last write

    def pin(self, detections: Detections, workloads: Collection[str], now: float) -> None:
        """`workloads` are the UIDs of all that hold GPUs."""
        self._detections, self._present, self._now = detections, workloads, now
        self._sweeps += 1

    async def catch_up(self, policy: Policy, every_sweeps: int, valid_for: float) -> None:
        """Raises ApiError, TooNew and Superseded."""
        if self._told is None:
            posted = findings_in(await self._files.load())
            self._unknown = posted.unknown
            self._told, self._shown = dict.fromkeys(posted.told, self._now), len(posted.findings)
            if not self._recalled and self._now <= posted.at + posted.valid_for:
                self._hoarding.recall(posted.unworked)
            self._recalled = True
        unworked = {key: int(seconds) for key, seconds in self._hoarding.unworked.items()}
        detections = [(name, each) for name, found in self._detections.items() for each in found]
        new = [(name, each) for name, each in detections if _mark(name, each) not in self._told][:_TOLD_AT_ONCE]
        if not new and (self._sweeps < every_sweeps or not (detections or self._shown or unworked)):
            return
        self._sweeps = 0
        told = self._still_told(self._told) | {_mark(name, each): self._now for name, each in new}
        largest = sorted(detections, key=lambda pair: -pair[1].gpus)[:MAX_STORED]
        posted = StoredFindings(
            self._now, valid_for, [_finding(name, each) for name, each in largest], list(told), unworked
        )
        posted.unknown = self._unknown
        try:
            # Stored before it is told, so that no other leader tells it too.
            await self._files.save({FINDINGS: await asyncio.to_thread(_packed, posted)})
        except (Superseded, TooNew):
            self._told = None
            raise
        self._told, self._shown = told, len(detections)
        for name, each in new:
            await self._tell(name, each, policy)

    def _still_told(self, told: dict[str, float]) -> dict[str, float]:
        present = set(map(short, self._present))
        seen = {mark: self._now if mark.partition(" ")[0] in present else at for mark, at in told.items()}
        return {mark: at for mark, at in seen.items() if self._now - at < _REMEMBERED_FOR}

    async def _tell(self, name: str, found: Detection, policy: Policy) -> None:
        workload, top = found.workload, found.workload.top.item
        log.info("finding", namespace=top.metadata.namespace, workload=workload.top.name, finding=name)
        await record_event(
            self._kube, top.api_version, top.kind, top.metadata, "GPUFinding", f"{name}: {found.message}"
        )
        await self._reporter.tell_finding(workload, name, found.message, policy)


def _mark(name: str, found: Detection) -> str:
    return f"{short(found.workload.uid)} {name}"


def _finding(name: str, found: Detection) -> Finding:
    meta, kind = found.workload.meta, found.workload.top.item.kind
    return Finding(meta.namespace, kind, meta.name, name, found.message, format_instant(found.since), found.gpus)


def _packed(posted: StoredFindings) -> bytes:
    while len(packed := compress(posted)) > _MAX_BYTES:
        if posted.findings:
            del posted.findings[len(posted.findings) // 2 :]
        elif posted.unworked:
            posted.unworked = dict(Counter(posted.unworked).most_common(len(posted.unworked) // 2))
        else:
            del posted.told[: len(posted.told) // 2]
    return packed
