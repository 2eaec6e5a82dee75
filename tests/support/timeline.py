"""One simulated node under the reaper's parser, evidence and lifecycle, in virtual time with the default policy."""

import msgspec

from bailiff.gpus.nodes import describe
from bailiff.kube.objects import Node, Pod
from bailiff.policy.parse import parse_policy
from bailiff.times import format_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import Tenant, render
from bailiffctl.sandbox.kubelets import running_status
from bailiffctl.sandbox.scenarios import dcgm_page
from reaper.decide.events import Swept
from reaper.decide.lifecycles import Lifecycles, StandingWarnings
from reaper.decide.state import Step
from reaper.judge.evidence import Evidence
from reaper.model.chains import pod_link
from reaper.model.holders import holder_of
from reaper.model.readings import Snapshot
from reaper.model.signs import Life
from reaper.model.workloads import group
from reaper.observe.telemetry.exposition import PageParser
from tests.support.virtual_time import START

HOUR = 3600


class Timeline:
    def __init__(self, node, policy="idle: {mode: enforce}"):
        self.node, self.policy, self.now = node, parse_policy(policy), START
        self.evidence, self.pods, self.tenants = Evidence(), {}, {}
        self.states, self.warned, self.reclaimed = Lifecycles(), {}, {}  # the last two by pod
        self.warnings = StandingWarnings(self.states)
        self.life, self.hold = lambda: Life(), None
        self.page = lambda: dcgm_page(node, self.now)
        self._parsers = [PageParser(node.name, per_container=flag) for flag in (False, True)]
        described = msgspec.convert(node.manifest(), Node)
        self._gpus = describe(described, self.policy.requests)
        self._nodes = {node.name: (described, self._gpus)}
        self._workloads = None

    def add(self, name, activity="idle", limits=manifests.ONE_GPU, devices=1, **spec):
        pod = manifests.pod("ml", name, limits, nodeName=self.node.name, **spec)
        pod["metadata"] |= {"uid": name, "creationTimestamp": format_instant(self.now)}
        self.pods[name] = pod | {"status": running_status(msgspec.convert(pod, Pod), "127.0.0.1")}
        self.restart(name)
        self.tenants[name] = Tenant(name, "ml", name, "main", activity)
        self.node.assign(self.tenants[name], devices)
        return self

    def remove(self, name):
        self._workloads, tenant = None, self.tenants.pop(name)
        del self.pods[name]
        for gpu in self.node.gpus:
            gpu.tenants = [other for other in gpu.tenants if other is not tenant]
        return self

    def restart(self, name):
        self.status(name)["containerStatuses"][0]["state"] = {"running": {"startedAt": format_instant(self.now)}}

    def status(self, name):
        self._workloads = None
        return self.pods[name]["status"]

    def workloads(self):
        if self._workloads is None or self.policy.situational:
            holders = [
                holder_of(msgspec.convert(pod, Pod), self._gpus, self.policy.requests, {}) for pod in self.pods.values()
            ]
            self._workloads = group(
                [(h, (pod_link(h.pod.metadata),)) for h in holders], self.policy, {}, self._nodes, self.now
            )
        return self._workloads

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now += self.policy.telemetry.interval
            self.sweep()
        return self

    def sweep(self):
        snapshot = Snapshot()
        try:
            if self.node.scenario in ("down", "hangs", "trickles", "garbage", "cut-short", "endless"):
                raise ValueError("no page")
            snapshot.readings += self._parsers[0].parse(self.page(), self.now)
        except ValueError as error:
            snapshot.faults[self.node.name] = str(error)
        if self.node.monitor:
            snapshot.readings += self._parsers[1].parse(render(self.node.monitor_rows(self.now)), self.now)
        self.evidence.record(snapshot, [self.node.name], self.policy, self.now)
        for workload in self.workloads():
            for member in workload.members:
                idle = member.idle
                self.evidence.advance(member.holder, idle.startup_grace, self.policy, self.now, idle.thresholds)
            names = [member.holder.uid for member in workload.members]
            if names[0] not in self.reclaimed:
                step = self.decide(workload, Swept(self.evidence.clocks, self.policy.telemetry, self.life(), self.hold))
                for moments in {Step.WARN: [self.warned], Step.RECLAIM: [self.reclaimed]}.get(step, []):
                    moments |= dict.fromkeys(names, self.now)

    def decide(self, workload, found):
        return self.states.rehearse(workload, found, self.now).step

    def outcome(self, name):
        return "reclaimed" if name in self.reclaimed else self.evidence.clocks[name].reason
