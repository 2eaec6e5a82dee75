"""The stages after `judge`, in virtual time, with clocks that the test sets and a client that only takes notes.

It stands in for no API server: it applies no write. What the writes do there is tested end to end.
"""

import asyncio

import msgspec

from bailiff.gpus.nodes import describe
from bailiff.kube.client import ApiError, Page
from bailiff.kube.objects import Node, Pod
from bailiff.policy.parse import parse_policy
from bailiff.times import format_instant, times_in
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.act.gate import Gate
from reaper.act.queue import ReclaimQueue
from reaper.decide.events import Swept
from reaper.judge.clock import Clock
from reaper.judge.evidence import Evidence
from reaper.model.chains import pod_link
from reaper.model.reasons import Reason
from reaper.model.signs import Life
from reaper.model.workloads import group
from reaper.observe.inventory import Inventory
from reaper.store.state import StateStore
from reaper.tell.notifier import Notifier
from reaper.tell.reporter import Reporter
from tests.support.timeline import START


class Notes:
    """Reads come from `documents`, by path. `refusal` may raise ApiError for a write."""

    def __init__(self):
        self.documents, self.writes, self.refusal = {}, [], lambda path, dry_run: None

    async def find(self, path, kind):
        return msgspec.convert(self.documents[path], kind) if path in self.documents else None

    async def get(self, path, kind):
        if (found := await self.find(path, kind)) is None:
            raise ApiError(404, path)
        return found

    async def list(self, path, kind, params=None, optional=False, keep=None):
        return [msgspec.convert(d, kind) for own, d in self.documents.items() if own.rpartition("/")[0] == path]

    async def pages(self, path, kind, params=None):
        yield Page(None, await self.list(path, kind))

    async def send(self, method, path, body, content_type="", params=None):
        self.refusal(path, bool(params))
        self.writes += [] if params else [(path, body)]
        return body | {"metadata": {"resourceVersion": "1"}}

    async def create(self, path, body):
        return await self.send("POST", path, body)

    async def patch(self, path, body, content_type=""):
        return await self.send("PATCH", path, body)


class Rig:
    def __init__(self, monkeypatch, policy="idle: {mode: enforce}", cards=4):
        self.now, self.kube, self.leads, self.life = START, Notes(), True, Life()
        monkeypatch.setattr("time.time", lambda: self.now)
        self.kube.documents["/api/v1/namespaces/ml"] = {}
        self.inventory, self.at_the_gate = Inventory(self.kube), lambda: None
        self.set_policy(policy)
        node = msgspec.convert(SimulatedNode("n", cards=cards).manifest(), Node)
        self.inventory.nodes = {"n": (node, describe(node, self.policy.requests))}
        self.store, self.hubs, self.credentials = StateStore(self.kube), None, {}
        self.new_leader()

    def new_leader(self):
        self.evidence = Evidence()
        self.notifier = Notifier(None, lambda: self.credentials, leads=lambda: self.leads)
        self.reporter = Reporter(self.kube, self.notifier, self.evidence)
        self.gate = Gate(self.kube, self.inventory, self, self.evidence, self.store, self.reporter, lambda: self.leads)
        self.queue = ReclaimQueue(self.gate, self.inventory)

    def set_policy(self, text):
        self.policy = self.inventory.policy.current = parse_policy(text)

    def add(self, name, limits=manifests.ONE_GPU, **options):
        """A pod that is idle from now on."""
        pod = manifests.pod("ml", name, limits, nodeName="n", **options)
        pod["metadata"] |= {"uid": name, "resourceVersion": "1"}
        running = {"name": "main", "state": {"running": {"startedAt": format_instant(START - 3600)}}}
        self.kube.documents[path_of(name)] = pod | {"status": {"phase": "Running", "containerStatuses": [running]}}
        self.evidence.clocks[name] = Clock(Reason.IDLE, idle_since=self.now, through=self.now)
        return self

    def add_waiting(self, name):
        status = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
        self.inventory.pods.items["ml", name] = msgspec.convert(manifests.pod("ml", name) | {"status": status}, Pod)

    def works(self, name):
        self.evidence.clocks[name] = Clock(Reason.BUSY, busy_at=self.now)

    def workloads(self):
        pods = [msgspec.convert(d, Pod) for d in self.kube.documents.values() if d.get("kind") == "Pod"]
        holders = self.inventory.holders(pods, self.policy)
        return group([(holder, (pod_link(holder.pod.metadata),)) for holder in holders], self.policy, {})

    async def observe(self, *_):
        self.at_the_gate()
        return self.now

    def judge(self, workload, at):
        found = Swept(self.evidence.clocks, self.policy.telemetry, self.life, promised=self.reporter.promised(workload))
        return self.reporter.lifecycles.apply(workload, found, at)

    async def _sweep(self):
        for clock in self.evidence.clocks.values():
            clock.through, clock.broken = self.now, False
        workloads, before = self.workloads(), len(self.kube.writes)
        self.verdicts = {workload.uid: self.judge(workload, self.now) for workload in workloads}
        await self.queue.work(workloads, self.verdicts, self.judge, self.policy)
        live = [(w, self.verdicts[w.uid]) for w in workloads if self.verdicts[w.uid].reason is not Reason.RECLAIMED]
        await self.reporter.publish(live, self.policy)
        for path, body in self.kube.writes[before:]:  # what the next sweep's watch would show
            if path.endswith("/eviction"):
                del self.kube.documents[path.removesuffix("/eviction")]
            elif path.endswith("/status"):
                self.kube.documents[path.removesuffix("/status")]["status"] |= body["status"]

    def run(self, minutes):
        async def sweeps():
            for _ in range(round(2 * minutes)):
                self.now += 30
                with times_in(self.policy.time_zone):
                    await self._sweep()
                if self.policy.notify:
                    await self.notifier.dispatcher.flush(60)

        asyncio.run(sweeps())
        return self

    def evicted(self):
        return [path.split("/")[-2] for path, _ in self.kube.writes if path.endswith("/eviction")]

    def events(self, name):
        """Each as its reason and its minute."""
        events = [body for path, body in self.kube.writes if path.endswith("/events")]
        minutes = {format_instant(START + 30 * half): half / 2 for half in range(int(self.now - START) // 30 + 1)}
        return [(e["reason"], minutes[e["firstTimestamp"]]) for e in events if e["involvedObject"]["name"] == name]


def path_of(pod):
    return f"/api/v1/namespaces/ml/pods/{pod}"
