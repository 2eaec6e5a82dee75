"""What one namespace does must not decide what happens to another."""

import json
import time
from contextlib import ExitStack

from bailiff import names
from bailiffctl.sandbox.kubelets import STOPS
from bailiffctl.sandbox.processes import wait_for
from tests.support.proxy import proxied
from tests.support.world import World

REPLICAS = ("spec", "replicas")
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
