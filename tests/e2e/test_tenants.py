"""What one namespace does must not decide what happens to another."""

import json
import re
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from bailiff import names
from bailiff.kube.resources import EVENTS
from bailiff.times import format_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.kubelets import STARTS, STOPS
from bailiffctl.sandbox.processes import wait_for
from tests.support.proxy import proxied
from tests.support.world import World

REPLICAS = ("spec", "replicas")
ON_WORKLOADS = "source=gpu-bailiff,involvedObject.kind!=Pod"
YEAR = 365 * 86400


def holds(world):
    checks = json.loads(world.cli("doctor", "-o", "json").stdout)["checks"]
    return " ".join(result["message"] for result in checks if result["check"] == "holds")


def test_one_tenants_finished_jobs_and_spent_budget_hold_back_nobody_else(sandbox):
    with ExitStack() as stack:
        other, tenant = (stack.enter_context(World(sandbox)) for _ in range(2))
        policy = {"idle": {"timeout": "6s", "maxTimeout": "30s"}, "safety": {"maxReclaimsPerHour": 5}}
        tenant.policy(**policy)
        other.node(cards=20)
        for world, count in ((tenant, 6), (other, 4)):
            for number in range(count):
                world.pod(f"job-{number}", activity="busy", labels={"app": "job"})
        reaper = tenant.reaper()
        wait_for(lambda: reaper.metric("gpu_bailiff_gpus", state="busy") == 10, "all to be seen working")
        tenant.sweeps(8)
        tenant.set_activity("job", "idle")
        tenant.verdict("job", "MassIdleHold")
        since = tenant.stored()["hold"]["since"]

        for number in range(6):
            tenant.pod(f"flood-{number}", labels={"app": "flood"}, annotations={names.IDLE_TIMEOUT: "2s"})
        assert "its share" in tenant.verdict("flood", "ReclaimBudget")[1]
        other.pod("idle")
        other.gone("idle")
        assert [entry["namespace"] for entry in tenant.stored()["reclaims"]] == [tenant.namespace] * 4 + [
            other.namespace
        ]
        assert "ReclaimBudget keeps 2 idle holders" in holds(tenant)

        tenant.verdict("job", "Warned", "ReclaimBudget")
        assert (time.time() > since + 30, len(tenant.pods("job"))) == (True, 6)
        events = ("kubectl", "get", "events", "-n", names.NAMESPACE, "--field-selector=reason=MassIdleHold")
        assert "It has lasted maxTimeout" in sandbox.plane.tool(*events).stdout


def test_there_is_no_quiet_way_to_keep_idle_gpus(world):
    world.policy(idle={"timeout": "6s", "maxTimeout": "20s"}, exempt={"labels": {"app": "exempt"}})
    node = world.node(cards=16).name
    extended = world.workload("Deployment", "extended", node=node)
    world.workload("Deployment", "churned", {"replicas": 4}, node=node)
    initialising = world.pod("initialising", node=node, annotations={STARTS: "false"})
    world.api.patch(
        initialising, {"status": {"initContainerStatuses": [{"name": "i", "state": {"running": {}}}]}}, "status"
    )
    world.workload("Deployment", "unstarted", node=node, annotations={STARTS: "false"})
    world.pod("owned", node=node, owner=world.create(manifests.plain("ConfigMap", "c", world.namespace)))
    world.pod("guarded", node=node)
    budget = {"selector": {"matchLabels": {"app": "guarded"}}, "minAvailable": 1}
    world.create(
        manifests.plain("PodDisruptionBudget", "b", world.namespace, spec=budget) | {"apiVersion": "policy/v1"}
    )
    world.workload("Deployment", "bloated", node=node, metadata={"annotations": {"x": "x" * (256 * 1024 - 150)}})
    restored = world.workload("Deployment", "restored", node=node)
    world.pod("exempt", node=node)
    world.pod("busy", node=node, activity="busy")
    world.pod("unseen", node=world.node("down", scenario="down").name)
    reaper, churned_at = world.reaper(), 0

    def hoard():
        nonlocal churned_at
        world.annotate(extended, names.KEEP_UNTIL, format_instant(time.time() + 19))
        world.api.patch(restored, {"spec": {"replicas": 1}}, fieldManager="a-script")
        if time.time() > churned_at + 2:
            churned_at = time.time()
            world.api.delete(world.pods("churned")[0])
        return reaper.metric("gpu_bailiff_findings", finding="NeverReclaimed") >= 8

    wait_for(hoard, "eight findings", 120)
    causes = {
        "extended": "keep-until",
        "churned": "",  # which of two it names depends on the moment
        "initialising": "main containers have not started",
        "unstarted": "have not started",
        "c": "UnsupportedOwner",
        "guarded": "DisruptionBudget",
        "bloated": "Refused",
        "restored": "",
    }
    for name, cause in causes.items():
        assert re.match(
            f"NeverReclaimed: .* no work for over 20s: .*{cause}", world.event(name, "GPUFinding")["message"]
        )
    assert [name for name in ("exempt", "busy", "unseen") if world.events(name, "GPUFinding")] == []
    assert "pod/guarded is never reclaimed" in holds(world)

    reaper.stop()
    successor = world.reaper()
    wait_for(lambda: successor.metric("gpu_bailiff_findings", finding="NeverReclaimed"), "the count to carry over")
    assert successor.metric("gpu_bailiff_observed_seconds_total") < 20


def test_a_pod_that_takes_a_year_to_go_is_not_freed(world):
    world.node()
    for name in ("evicted", "deleted"):
        pod = world.pod(name, terminationGracePeriodSeconds=YEAR, annotations={STOPS: "false"})
    world.running(None, 2)
    world.api.delete(pod)
    world.reaper()
    assert "it was reclaimed at" in world.verdict("evicted", "NotFreed")[1]
    assert "are being deleted" in world.verdict("deleted", "NotFreed")[1]


def test_slow_writes_cost_no_evidence_and_a_large_job_keeps_nobody_waiting(sandbox):
    with World(sandbox) as world, proxied(sandbox) as (proxy, server):
        # Writing the Job's conditions takes ten times maxGap.
        world.policy(idle={"timeout": "8s"}, telemetry={"maxGap": "4s"})
        world.node(cards=48)
        world.workload("Job", "large", {"parallelism": 40})
        small = world.workload("Deployment", "small")
        world.running(None, 41)
        proxy.delay = lambda request: float(request.method != "GET" and "leases" not in request.path)
        world.reaper(server=server)
        wait_for(lambda: world.field(small, *REPLICAS) == 0 and world.events("large", "GPUIdle"), "both", 120)
        assert world.events("large", "GPUIdleWithdrawn") == world.events("small", "GPUIdleWithdrawn") == []


@pytest.mark.load
@pytest.mark.parametrize(("deployments", "pods", "interval"), [(300, 500, 2), (1, 5000, 5)])
def test_a_fleet_and_a_large_job_are_warned_once_and_reclaimed(sandbox, deployments, pods, interval):
    with World(sandbox) as world:
        telemetry = {"interval": f"{interval}s", "collectInterval": f"{interval}s", "maxGap": f"{10 * interval}s"}
        world.policy(idle={"timeout": "40s", "warnBefore": "20s"}, telemetry=telemetry)
        for number in range((deployments + pods) // 200 + 1):
            world.node(str(number), cards=200)
        job = world.workload("Job", "large", {"parallelism": pods})
        for number in range(deployments):
            world.workload("Deployment", f"small-{number}")
        kubelets = sandbox.kubelets
        wait_for(
            lambda: (
                sum(p.metadata.namespace == world.namespace and p.status.phase == "Running" for p in kubelets.pods)
                >= deployments + pods
            ),
            "the pods to run",
            900,
        )
        reaper, started = world.reaper("30s"), time.time()
        wait_for(lambda: reaper.metric("gpu_bailiff_reclaims_total") > deployments, "all to be reclaimed", 600)
        print(f"all were reclaimed after {time.time() - started:.0f} s")
        events = Counter(e["reason"] for e in world.api.list(EVENTS, world.namespace, fieldSelector=ON_WORKLOADS))
        assert events == {"GPUIdle": deployments + 1, "GPUReclaimed": deployments + 1}
        assert world.field(job, "spec", "suspend") is True
        wait_for(lambda: all(p.metadata.namespace != world.namespace for p in kubelets.pods), "the pods to go", 600)
