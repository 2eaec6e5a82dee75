"""What one namespace does must not decide what happens to another."""

import re
import time
from collections import Counter

import pytest

from bailiff.kube.resources import EVENTS
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.kubelets import STARTS, STOPS
from bailiffctl.sandbox.processes import wait_for
from tests.support.world import World

REPLICAS = ("spec", "replicas")
ON_WORKLOADS = "source=gpu-bailiff,involvedObject.kind!=Pod"
YEAR = 365 * 86400


def test_there_is_no_quiet_way_to_keep_idle_gpus(skipping):
    """The ways that need a script to keep at it are in tests/unit/test_tenants.py."""
    world = skipping
    world.policy(idle={"timeout": "1h", "maxTimeout": "2h"}, exempt={"labels": {"app": "exempt"}})
    node = world.node(cards=16).name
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
    world.pod("exempt", node=node)
    world.pod("busy", node=node, activity="busy")
    world.pod("unseen", node=world.node("down", scenario="down").name)
    world.running(None, 6)
    reaper = world.reaper()

    world.skip_until(lambda: reaper.metric("gpu_bailiff_findings", finding="NeverReclaimed") == 5, "five findings")
    causes = {
        "initialising": "main containers have not started",
        "unstarted": "have not started",
        "c": "UnsupportedOwner",
        "guarded": "DisruptionBudget",
        "bloated": "Refused",
    }
    for name, cause in causes.items():
        assert re.match(
            f"NeverReclaimed: .* no work for over 2h: .*{cause}", world.event(name, "GPUFinding")["message"]
        )
    assert [name for name in ("exempt", "busy", "unseen") if world.events(name, "GPUFinding")] == []
    assert "pod/guarded is never reclaimed" in world.doctor("holds")


def test_a_pod_that_takes_a_year_to_go_is_not_freed(world):
    world.node()
    for name in ("evicted", "deleted"):
        pod = world.pod(name, terminationGracePeriodSeconds=YEAR, annotations={STOPS: "false"})
    world.running(None, 2)
    world.api.delete(pod)
    world.reaper()
    assert "it was reclaimed at" in world.verdict("evicted", "NotFreed")[1]
    assert "are being deleted" in world.verdict("deleted", "NotFreed")[1]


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
