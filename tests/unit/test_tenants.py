"""What one namespace does must not decide what happens to another, and no tenant keeps idle GPUs in silence."""

import asyncio
import json
import re

from bailiff import names
from bailiff.times import HOUR, format_instant
from bailiffctl.sandbox import manifests


def state(rig):
    return json.loads(rig.configmap(names.STATE_CONFIGMAP)["data"]["state.json"])


def test_one_tenants_finished_jobs_and_spent_budget_hold_back_nobody_else(new_rig):
    policy = "idle: {mode: enforce, timeout: 10m, maxTimeout: 1h, startupGrace: 0s}"
    rig = new_rig(f"{policy}\nsafety: {{maxReclaimsPerHour: 5}}", cards=20)
    jobs = [f"tenant/job-{number}" for number in range(6)]
    for name in (*jobs, *(f"other/job-{number}" for number in range(4))):
        rig.add(name, activity="busy")
    rig.run(5)
    for name in jobs:
        rig.set_activity(name, "idle")
    assert rig.run(5).condition(jobs[0])["reason"] == "MassIdleHold"
    began = rig.minute_of(state(rig)["hold"]["since"])

    flood = [f"tenant/flood-{number}" for number in range(6)]
    for name in flood:
        rig.create(manifests.pod(*name.split("/")))
    rig.run(15)
    assert ["its share" in rig.condition(name)["message"] for name in flood if rig.get(name)] == [True, True]
    rig.create(manifests.pod("other", "idle"))
    rig.run(15)
    assert [entry["namespace"] for entry in state(rig)["reclaims"]] == ["tenant"] * 4 + ["other"]

    rig.run_until(lambda: rig.condition(jobs[0])["reason"] in ("Warned", "ReclaimBudget"), 60)
    assert (rig.minute >= began + 60, all(map(rig.get, jobs))) == (True, True)
    assert "It has lasted maxTimeout" in rig.event_objects(f"{names.NAMESPACE}/{names.STATE_CONFIGMAP}")[-1]["message"]


def test_pods_that_only_start_up_together_are_no_outage(new_rig):
    rig = new_rig("idle: {mode: enforce, timeout: 10m}", cards=12).run(1)
    pods = [f"new-{number}" for number in range(12)]
    for name in pods:
        rig.create(manifests.pod("ml", name))
        rig.set_activity(name, "loading")
    rig.run(4)
    for name in pods:
        rig.set_activity(name, "idle")
    rig.run_until(lambda: "hold" in state(rig) or len(rig.evicted()) == 12, 30)
    assert "hold" not in state(rig)


def test_a_script_that_keeps_idle_gpus_is_reported_and_a_new_leader_goes_on_counting(new_rig):
    def hoard(minutes):
        for _ in range(minutes // 2):
            rig.annotate("extended", names.KEEP_UNTIL, format_instant(rig.now + HOUR / 2))
            rig.edit("restored", {"spec": {"replicas": 1}}, "a-script")
            rig.delete(rig.pods("churned")[0]["metadata"]["name"]).run(2)

    def findings(name):
        return [event["message"] for event in rig.event_objects(name) if event["reason"] == "GPUFinding"]

    rig = new_rig("idle: {mode: enforce, timeout: 20m, maxTimeout: 1h, startupGrace: 0s}", cards=8)
    causes = {"extended": "keep-until", "churned": "", "restored": ""}  # of two causes, the moment picks one
    for name in causes:
        rig.add(name, kind="Deployment", top={"replicas": 4 if name == "churned" else 1})
    hoard(50)
    assert not any(map(findings, causes))
    rig.stop().start()
    hoard(40)
    for name, cause in causes.items():
        (message,) = findings(name)
        assert re.match(f"NeverReclaimed: .* no work for over 1h: .*{cause}", message)


def test_slow_writes_cost_no_evidence_and_a_large_job_keeps_nobody_waiting(new_rig):
    rig = new_rig("idle: {mode: enforce, timeout: 10m}\ntelemetry: {maxGap: 1m}", cards=41)
    rig.add("large", kind="Job", top={"parallelism": 40}).add("small", kind="Deployment")
    # Writing the Job's conditions takes ten times maxGap.
    rig.on("^(POST|PATCH) /(?!.*/leases)", lambda _: asyncio.sleep(15), times=float("inf"))
    rig.run_until(lambda: not rig.pods("small") and "GPUIdle" in rig.reasons("large"), 30)
    assert "GPUIdleWithdrawn" not in rig.reasons("large") + rig.reasons("small")
