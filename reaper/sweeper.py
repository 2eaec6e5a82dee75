"""One leader's sweeps: each goes through the stages that `reaper/__init__.py` lists."""

import time
from collections.abc import Callable

import aiohttp
import msgspec
import structlog
from msgspec.structs import replace

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.events import record_event
from bailiff.kube.lease import Lease
from bailiff.kube.objects import Meta
from bailiff.policy.model import Policy
from bailiff.service import until_first_ends
from bailiff.times import format_instant, moment
from reaper.account.stage import AccountStage, Sweep
from reaper.act.follow_up import FollowUp, name_of
from reaper.act.gate import Gate
from reaper.act.planner import Planner
from reaper.act.queue import ReclaimQueue
from reaper.act.restorer import Restorer, Subject
from reaper.decide.events import Back, Swept
from reaper.decide.keep_until import KeepUntil
from reaper.decide.lifecycles import Lifecycles
from reaper.decide.state import Verdict
from reaper.judge import mass_idle
from reaper.judge.evidence import Evidence
from reaper.model.reasons import Obstacle, Reason
from reaper.model.reclaims import EVERYWHERE, Hold
from reaper.model.signs import Life
from reaper.model.workloads import Workload
from reaper.observe.inventory import Inventory
from reaper.observe.observer import Vigil
from reaper.store import summary
from reaper.store.state import MAX_KEEP_UNTILS, StateStore
from reaper.tell import metrics, wording
from reaper.tell.handover import recall_work, take_over
from reaper.tell.notifier import Notifier
from reaper.tell.reporter import Reporter
from reaper.tell.summary import summarize

log = structlog.get_logger()

_MAX_CLOCK_JUMP = 2.0


class Sweeper:
    """Lives for one term of leadership, and only while the wall clock runs evenly."""

    def __init__(
        self, kube: Kube, session: aiohttp.ClientSession, inventory: Inventory, lease: Lease, notifier: Notifier
    ) -> None:
        self._kube, self._inventory, self._lease = kube, inventory, lease
        self._term, self._clock_offset = lease.term, time.time() - time.monotonic()
        self._evidence, self._store, self._states = Evidence(), StateStore(kube), Lifecycles()
        self._observer = Vigil(session, inventory, self._evidence)
        self._reporter = Reporter(kube, notifier, self._evidence, self._states)
        self._follow_up = FollowUp(kube, self._store)
        gate = Gate(kube, inventory, self._observer, self._evidence, self._store, self._reporter, self._may_act)
        room = Planner(inventory)
        self._queue = ReclaimQueue(gate, inventory, room)
        self._restorer = Restorer(
            kube, inventory, self._store, self._observer.hubs, room, self._may_act, self._restored
        )
        self._books = AccountStage(kube, inventory, self._evidence, self._store, self._reporter)
        self._sweeps = 0
        self._taken_over = False

    @property
    def clock_jumped(self) -> bool:
        return abs(time.time() - time.monotonic() - self._clock_offset) > _MAX_CLOCK_JUMP

    @property
    def outlived(self) -> bool:
        return self._term != self._lease.term or self.clock_jumped

    def _may_act(self) -> bool:
        return self._lease.held and not self.outlived and self._inventory.in_sync

    async def close(self) -> None:
        if self._taken_over and self._lease.held and not self.outlived:
            await self._books.close()

    async def sweep(self) -> None:
        """Raises ApiError."""
        policy = self._inventory.policy.current
        await until_first_ends(self._sweep(policy), self._observer.keep(policy))

    async def _sweep(self, policy: Policy) -> None:
        evidence, reporter = self._evidence, self._reporter
        workloads = await self._inventory.workloads(policy)
        if not self._taken_over:
            # Without the state, a hold or a spent budget may have been lost, so every clock starts again.
            last_sweep = self._lease.note if await self._store.load(self._lease.identity) else ""
            take_over(workloads, last_sweep, evidence, reporter, policy.telemetry, time.time())
            recall_work(workloads, summary.decode_summary(self._store.found), evidence, time.time())
            await reporter.take_over(self._lease.identity, workloads, policy)
            await self._books.take_over(self._lease.identity, time.time())
            self._taken_over = True
        else:
            await self._store.refresh()
        pods = {member.holder.uid: member.holder for workload in workloads for member in workload.members}
        nodes = {holder.pod.spec.node_name for holder in pods.values()}
        nodes |= {name for name, (_, gpus) in self._inventory.nodes.items() if gpus.capacity}
        evidence.keep_only(pods, nodes)
        reporter.keep_only({workload.uid for workload in workloads}, pods)
        for workload in await self._follow_up.run(workloads, pods, time.time()):
            evidence.restart(workload.holder_uids)
            self._states.apply(workload, Back(), time.time())
        now = await self._observer.observe_fleet(workloads, nodes, policy)
        if not self._may_act():
            return

        await self._watch_for_outages(workloads, policy, now)
        keep_until = KeepUntil(self._store.state.keep_until_seen, now)
        found = self._findings(keep_until, policy, now)

        def judge(workload: Workload, at: float) -> Verdict:
            return self._states.apply(workload, found(workload), at)

        verdicts = {workload.uid: judge(workload, now) for workload in workloads}
        self._store.state = replace(
            self._store.state, keep_until_seen=dict(sorted(keep_until.capped.items())[:MAX_KEEP_UNTILS])
        )
        sources = tuple(self._observer.sources.values())
        await self._queue.work(workloads, verdicts, judge, policy)
        live = [w for w in workloads if _is_worth_telling(w, verdicts[w.uid])]
        if not self._may_act():
            return
        corrected = await reporter.publish([(workload, verdicts[workload.uid]) for workload in live], policy)
        # A new leader believes the conditions up to this time, so it is noted only once none of them is stale.
        evidenced = [clock.through for clock in evidence.clocks.values() if clock.idle_since is not None]
        self._lease.note = format_instant(min(evidenced, default=now)) if corrected else ""
        await self._remark(workloads, verdicts, keep_until)
        await self._restorer.work(workloads, policy, now)

        due = self._sweeps % summary.EVERY_SWEEPS == 1  # after one sweep, no device has shown life yet
        await self._store.save(
            msgspec.json.encode(summarize(evidence, policy.telemetry.interval, now, sources)) if due else None
        )
        await self._books.account(Sweep(now, policy, workloads, verdicts))
        self._sweeps += 1
        metrics.SWEEPS.inc()
        metrics.LAST_SWEEP.set(now)

    def _findings(self, keep_until: KeepUntil, policy: Policy, now: float) -> Callable[[Workload], Swept]:
        everyone, covers = None, None
        if policy.safety.paused:
            everyone = Obstacle(Reason.PAUSED, "safety.paused is set in the policy")
        elif self._store.too_new:
            everyone = Obstacle(Reason.STATE_TOO_NEW, self._store.too_new)
        elif outage := self._store.state.hold:
            detail = f"most busy workloads went quiet together at {moment(outage.since)}, as in an outage"
            everyone, covers = Obstacle(Reason.MASS_IDLE_HOLD, detail), mass_idle.covered_by(outage)
        holds = self._follow_up.holds(now)

        def found(workload: Workload) -> Swept:
            hold = (holds.get(name_of(workload)) if holds else None) or (
                everyone if covers is None or covers(workload) else None
            )
            life = self._observer.lives.get(workload.uid, Life())
            return Swept(
                self._evidence.clocks,
                policy.telemetry,
                life,
                hold,
                keep_until.follow(workload),
                self._reporter.promised(workload),
            )

        return found

    async def _watch_for_outages(self, workloads: list[Workload], policy: Policy, now: float) -> None:
        state = self._store.state
        if self._store.lift_asked:
            state = replace(state, hold=None, lifted_at=now)
        fleet = mass_idle.activities(workloads, self._evidence.clocks)
        hold = mass_idle.next_hold(state.hold, fleet, state.lifted_at, policy, now)
        if (message := _news_of(hold)) != _news_of(old := self._store.state.hold):
            if old and not hold and now - old.since > policy.idle.max_timeout:
                message += " It has lasted maxTimeout, so idle workloads are warned as usual."
            message = (
                f"{len(hold.quiet)} of {hold.busy} busy workloads went quiet together. {message}" if hold else message
            )
            log.warning("mass-idle hold", held=bool(hold), message=message)
            about = Meta(names.STATE_CONFIGMAP, names.NAMESPACE)
            await record_event(self._kube, "v1", "ConfigMap", about, "MassIdleHold", message, warning=bool(hold))
        self._store.state = replace(state, hold=hold)
        metrics.HOLD.set(bool(hold))
        await self._store.save()  # a restart must not lose a hold

    async def _restored(self, subject: Subject, why: str, policy: Policy) -> None:
        about, message = Meta(subject.name, subject.namespace, subject.uid), f"It was restored: {why}."
        await record_event(self._kube, subject.api_version, subject.kind, about, "GPURestored", message, warning=False)
        await self._reporter.tell_restore(
            subject.namespace, subject.api_version, subject.kind, subject.name, subject.uid, message, policy
        )

    async def _remark(self, workloads: list[Workload], verdicts: dict[str, Verdict], keep_until: KeepUntil) -> None:
        hung = {uid for uid, clock in self._evidence.clocks.items() if clock.hung}
        for workload in workloads:
            if fault := keep_until.faults.get(workload.uid) or workload.override_fault:
                await self._reporter.remark(workload, "GPUOverrideUnreadable", fault)
            if hung and not hung.isdisjoint(workload.holder_uids):
                message = "Its GPUs show full utilisation but hardly any work: it may hang. It will not be reclaimed."
                await self._reporter.remark(workload, "GPUSuspectedHang", message)
            if (verdict := verdicts[workload.uid]).reason is Reason.NOT_FREED:
                await self._reporter.remark(workload, "GPUNotFreed", wording.outlook(workload, verdict))


def _is_worth_telling(workload: Workload, verdict: Verdict) -> bool:
    """Not of pods that are on their way out, unless they stay."""
    return verdict.reason is Reason.NOT_FREED or (verdict.reason is not Reason.RECLAIMED and not workload.terminating)


def _news_of(hold: Hold | None) -> str:
    if hold is None:
        return "The hold on reclaims is over."
    held = "Nothing is" if EVERYWHERE in hold.began else "They are not"
    return f"{held} reclaimed until they recover, maxTimeout passes, or an admin runs: gpu-bailiff lift-hold"
