"""Empties the outbox in the background. Each receiver has a task of its own, so none holds up a sweep or another."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

import aiohttp
import structlog
from prometheus_client import Gauge

from bailiff.kube.client import ApiError
from bailiff.policy.model import Policy
from bailiff.times import MINUTE
from reaper.tell import metrics
from reaper.tell.channels import NotAccepted
from reaper.tell.delivery import delivery_for, hand_over
from reaper.tell.outbox import Notice, OutboxEntry, receiver_of
from reaper.tell.outbox_store import Outbox, OutboxStore

log = structlog.get_logger()

WAITING = Gauge("gpu_bailiff_notices_waiting", "Notices that no receiver has accepted yet")

_TICK = 0.2
_BYTES_PER_SECOND = 100_000  # limits the load that saving the outbox puts on the API server
_LONGEST_BACKOFF = MINUTE
_AFTER_A_REFUSAL = 10 * MINUTE  # an admin may have mended its cause
_SAVE_AGAIN_AFTER = 2.0

Batch = list[tuple[str, OutboxEntry, Notice]]


class Dispatcher:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        credentials: Callable[[], Mapping[str, str]],
        store: OutboxStore | None,
        leads: Callable[[], bool],
    ) -> None:
        self.outbox, self.policy, self.leader = Outbox(), Policy(), ""
        self.stands: Callable[[str], bool] = lambda _: True  # whether that workload's warning still stands
        self.judged = True  # a new leader's warnings wait until its first sweep has found them still true
        self._session, self._credentials, self._store, self._leads = session, credentials, store, leads
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, int] = defaultdict(int)  # in a row, by receiver
        self._faults: dict[str, str] = {}  # the last failure, by receiver
        self._task: asyncio.Task[None] | None = None
        self._unsaved, self._saving = False, asyncio.Lock()

    def changed(self) -> None:
        self._unsaved = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        """Stops delivering when this replica stops leading. The next leader finds what is left in the ConfigMap."""
        for task in filter(None, (self._task, *self._senders.values())):
            task.cancel()
        self.outbox, self._task, self._senders, self._unsaved = Outbox(), None, {}, False
        WAITING.set(0)

    async def flush(self, seconds: float) -> None:
        """Sends what is due, and saves, as far as that time allows."""

        async def rounds() -> None:
            while await self._round() is not None and self._senders:
                await asyncio.wait(self._senders.values())

        try:
            async with asyncio.timeout(seconds):
                await rounds()
        except TimeoutError:
            await self.save()

    async def is_saved(self) -> bool:
        """Saves the outbox, and returns whether the next leader would find all that it holds."""
        return await self.save() is not None and not self._unsaved

    async def save(self) -> float | None:
        """Saves the outbox. Returns the seconds to wait before the next save, or None if another replica may lead."""
        async with self._saving:
            if not self._leads():
                return None
            if not self._unsaved or not self._store:
                self._unsaved = False
                return 0
            self._unsaved, saved = False, False
            try:
                size, saved = await self._store.save(self.outbox, self.leader), True
            except ApiError as error:
                log.warning("outbox not saved", cause=str(error))
                # Notices matter more than their record, so only a conflict stops them.
                return None if error.status == 409 else _SAVE_AGAIN_AFTER
            finally:
                self._unsaved |= not saved
            return size / _BYTES_PER_SECOND

    async def _run(self) -> None:
        while self._unsaved or any(entry.notices for entry in self.outbox.entries.values()):
            await asyncio.sleep(_TICK + (await self._round() or 0))

    async def _round(self) -> float | None:
        """Starts delivering the notices that are due. The outbox is saved first, so that the next leader knows them."""
        now, due = time.time(), defaultdict[str, Batch](list)
        for key, entry in self.outbox.entries.items():
            for notice in entry.next_notices(now) if entry.notices else ():
                if self.judged or notice.event != "warning":
                    due[notice.to.receiver].append((key, entry, notice))
        if (rest := await self.save()) is not None:
            self._senders = {name: task for name, task in self._senders.items() if not task.done()}
            for name in due.keys() - self._senders.keys():
                if now >= self.outbox.quiet_until.get(name, 0):
                    self._senders[name] = asyncio.create_task(self._carry(name, due[name]))
        WAITING.set(sum(len(entry.notices) for entry in self.outbox.entries.values()) if self._leads() else 0)
        return rest

    async def _carry(self, name: str, batch: Batch) -> None:
        # A notice that keeps failing goes last, so that it cannot block the rest.
        for key, entry, notice in sorted(batch, key=lambda each: (each[2].tries, each[2].event != "warning")):
            now = time.time()
            if not self._leads():
                return
            if now < self.outbox.quiet_until.get(name, 0):
                notice.fault = notice.fault or self._faults.get(name, "")
            elif notice in entry.notices and notice.not_before <= now:
                await self._deliver(key, entry, notice, now)

    async def _deliver(self, key: str, entry: OutboxEntry, notice: Notice, now: float) -> None:
        receiver, warning = receiver_of(notice, self.policy), notice.event == "warning"
        if not receiver or not entry.is_true(notice, now) or (warning and not self.stands(key)):
            self._drop(entry, notice, notice.fault or "it is no longer true")
            return
        named = entry.deadline_in(notice, now) if warning else notice.facts.deadline
        delivery = delivery_for(notice, named, receiver, self.policy, self._credentials(), now)
        try:
            await hand_over(self._session, delivery._replace(thread=entry.threads.get(notice.to.id, "")))
        except NotAccepted as refusal:
            self._failed(entry, notice, refusal)
            return
        self._failures.pop(notice.to.receiver, None)
        entry.accept(notice, named, time.time())
        metrics.NOTICES.labels("delivered").inc()
        log.info("notice delivered", **_described(notice))
        self.changed()

    def _failed(self, entry: OutboxEntry, notice: Notice, refusal: NotAccepted) -> None:
        now, name = time.time(), notice.to.receiver
        if notice.fault != str(refusal):
            log.warning("notice not accepted", **_described(notice), cause=str(refusal))
        notice.tries, notice.fault, notice.refused = notice.tries + 1, str(refusal), refusal.blame == "final"
        if refusal.blame == "receiver" or refusal.retry_after:
            self._failures[name] += 1
            self._faults[name] = notice.fault
            self.outbox.quiet_until[name] = now + max(refusal.retry_after, _backoff(self._failures[name]))
        elif notice.refused and notice.event != "warning":
            self._drop(entry, notice, notice.fault)
        else:
            notice.not_before = now + (_AFTER_A_REFUSAL if notice.refused else _backoff(notice.tries))
        if refusal.retry_after:  # the next leader must heed it too
            self.changed()

    def _drop(self, entry: OutboxEntry, notice: Notice, cause: str) -> None:
        entry.discard(notice)
        metrics.NOTICES.labels("dropped" if notice.fault else "obsolete").inc()
        (log.warning if notice.fault else log.info)("notice dropped", **_described(notice), cause=cause)
        self.changed()


def _backoff(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 10), _LONGEST_BACKOFF)


def _described(notice: Notice) -> dict[str, str]:
    about = {"namespace": notice.facts.namespace, "workload": notice.facts.reference}
    return {"receiver": notice.to.receiver, "to": notice.to.address, "notice": notice.event} | about
