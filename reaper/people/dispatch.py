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
from reaper import metrics
from reaper.people.channels import NotAccepted
from reaper.people.courier import hand_over, parcel_for
from reaper.people.outbox import Case, Letter
from reaper.people.recipients import receiver_of
from reaper.people.store import Outbox, OutboxStore

log = structlog.get_logger()

WAITING = Gauge("gpu_bailiff_notices_waiting", "Notices that no receiver has accepted yet")

_TICK = 0.2
_BYTES_PER_SECOND = 100_000  # limits the load that saving the outbox puts on the API server
_LONGEST_BACKOFF = MINUTE
_AFTER_A_REFUSAL = 10 * MINUTE  # an admin may have mended its cause
_SAVE_AGAIN_AFTER = 2.0

Batch = list[tuple[str, Case, Letter]]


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
        self._couriers: dict[str, asyncio.Task[None]] = {}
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
        for task in filter(None, (self._task, *self._couriers.values())):
            task.cancel()
        self.outbox, self._task, self._couriers, self._unsaved = Outbox(), None, {}, False
        WAITING.set(0)

    async def flush(self, seconds: float) -> None:
        """Sends what is due, and saves, as far as that time allows."""

        async def rounds() -> None:
            while await self._round() is not None and self._couriers:
                await asyncio.wait(self._couriers.values())

        try:
            await asyncio.wait_for(rounds(), seconds)
        except TimeoutError:
            await self.save()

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
        while self._unsaved or any(case.letters for case in self.outbox.cases.values()):
            await asyncio.sleep(_TICK + (await self._round() or 0))

    async def _round(self) -> float | None:
        """Starts delivering the letters that are due. The outbox is saved first, so that the next leader knows them."""
        now, due = time.time(), defaultdict[str, Batch](list)
        for key, case in self.outbox.cases.items():
            for letter in case.next_letters(now) if case.letters else ():
                if self.judged or letter.event != "warning":
                    due[letter.to.receiver].append((key, case, letter))
        if (rest := await self.save()) is not None:
            self._couriers = {name: task for name, task in self._couriers.items() if not task.done()}
            for name in due.keys() - self._couriers.keys():
                if now >= self.outbox.quiet_until.get(name, 0):
                    self._couriers[name] = asyncio.create_task(self._carry(name, due[name]))
        WAITING.set(sum(len(case.letters) for case in self.outbox.cases.values()) if self._leads() else 0)
        return rest

    async def _carry(self, name: str, batch: Batch) -> None:
        # A letter that keeps failing goes last, so that it cannot block the rest.
        for key, case, letter in sorted(batch, key=lambda each: (each[2].tries, each[2].event != "warning")):
            now = time.time()
            if not self._leads():
                return
            if now < self.outbox.quiet_until.get(name, 0):
                letter.fault = letter.fault or self._faults.get(name, "")
            elif letter in case.letters and letter.not_before <= now:
                await self._deliver(key, case, letter, now)

    async def _deliver(self, key: str, case: Case, letter: Letter, now: float) -> None:
        receiver, warning = receiver_of(letter, self.policy), letter.event == "warning"
        if not receiver or not case.is_true(letter, now) or (warning and not self.stands(key)):
            self._drop(case, letter, letter.fault or "it is no longer true")
            return
        named = case.deadline_in(letter, now) if warning else letter.facts.deadline
        parcel = parcel_for(letter, named, receiver, self.policy, self._credentials(), now)
        try:
            await hand_over(self._session, parcel._replace(thread=case.threads.get(letter.to.id, "")))
        except NotAccepted as refusal:
            self._failed(case, letter, refusal)
            return
        self._failures.pop(letter.to.receiver, None)
        case.accept(letter, named, time.time())
        metrics.NOTICES.labels("delivered").inc()
        log.info("notice delivered", **_described(letter))
        self.changed()

    def _failed(self, case: Case, letter: Letter, refusal: NotAccepted) -> None:
        now, name = time.time(), letter.to.receiver
        if letter.fault != str(refusal):
            log.warning("notice not accepted", **_described(letter), cause=str(refusal))
        letter.tries, letter.fault, letter.refused = letter.tries + 1, str(refusal), refusal.blame == "final"
        if refusal.blame == "receiver" or refusal.retry_after:
            self._failures[name] += 1
            self._faults[name] = letter.fault
            self.outbox.quiet_until[name] = now + max(refusal.retry_after, _backoff(self._failures[name]))
        elif letter.refused and letter.event != "warning":
            self._drop(case, letter, letter.fault)
        else:
            letter.not_before = now + (_AFTER_A_REFUSAL if letter.refused else _backoff(letter.tries))
        if refusal.retry_after:  # the next leader must heed it too
            self.changed()

    def _drop(self, case: Case, letter: Letter, cause: str) -> None:
        case.discard(letter)
        metrics.NOTICES.labels("dropped" if letter.fault else "obsolete").inc()
        (log.warning if letter.fault else log.info)("notice dropped", **_described(letter), cause=cause)
        self.changed()


def _backoff(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 10), _LONGEST_BACKOFF)


def _described(letter: Letter) -> dict[str, str]:
    about = {"namespace": letter.facts.namespace, "workload": letter.facts.reference}
    return {"receiver": letter.to.receiver, "to": letter.to.address, "notice": letter.event} | about
