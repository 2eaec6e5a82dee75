import signal

from bailiff import names
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.processes import wait_for
from tests.support.world import STATE

REPLICAS = ("spec", "replicas")


def budget(world, name, selector, **spec):
    manifest = manifests.plain(
        "PodDisruptionBudget", name, world.namespace, spec={"selector": {"matchLabels": selector}, **spec}
    )
    return world.create(manifest | {"apiVersion": "policy/v1"})


def test_a_disruption_budget_must_cover_all_the_pods_that_would_go(world):
    world.node(cards=8)
    pair = world.workload("Deployment", "pair", {"replicas": 2})
    one_at_a_time = budget(world, "one-at-a-time", {"app": "pair"}, maxUnavailable=1)
    world.pod("bare")
    budget(world, "always-one", {"app": "bare"}, minAvailable=1)
    world.reaper()
    assert "one-at-a-time allows 1 of the 2" in wait_for(
        lambda: (t := world.verdict("pair", "DisruptionBudget")[1]) and "allows 1" in t and t, "the budget"
    )
    world.verdict("bare", "DisruptionBudget")
    assert world.field(pair, *REPLICAS) == 2
    world.api.patch(one_at_a_time, {"spec": {"maxUnavailable": 2}})
    world.until(pair, REPLICAS, 0)
    assert world.running("bare")


def test_the_hourly_budget_survives_a_restart_and_the_loss_of_the_state(world):
    world.policy(safety={"maxReclaimsPerHour": 1})
    world.node()
    for name in ("x", "y"):
        world.pod(name, labels={"app": "idle"})
    reaper = world.reaper()
    world.verdict("idle", "ReclaimBudget")
    for damage in (
        lambda: world.api.delete(STATE),
        lambda: world.api.patch(STATE, {"data": {"state.json": "{broken"}}),
    ):
        damage()
        wait_for(
            lambda: '"verb":"evict"' in (world.field(STATE, "data", "state.json") or ""), "the state to be written back"
        )
    reaper.stop()
    reaper = world.reaper()
    wait_for(lambda: reaper.metric("gpu_bailiff_workloads", reason="ReclaimBudget") == 1, "the new reaper to hold back")
    assert len(world.pods("idle")) == 1
    wait_for(lambda: "ReclaimBudget keeps 1 idle holder" in world.doctor("holds"), "doctor to say so")


def test_a_state_from_a_later_release_is_kept_and_holds_everything(world):
    newer = '{"version": 2, "reclaims": {"kept": "elsewhere"}}'
    world.api.create(STATE | {"data": {"state.json": newer}})
    world.node()
    world.pod("idle")
    world.reaper()
    world.verdict("idle", "StateTooNew")
    world.sweeps(10)
    assert (world.field(STATE, "data"), world.events("idle", "GPUIdle")) == ({"state.json": newer}, [])
    world.api.patch(STATE, {"data": {"state.json": "\x00 corrupt"}})
    world.gone("idle")


def test_an_outage_that_stalls_every_job_kills_none(each_source):
    world, patient = each_source, {"telemetry": {"maxGap": "1m"}}
    world.policy(**patient, safety={"paused": True})  # while the test changes one pod after another
    world.node(cards=10)
    for number in range(10):
        world.pod(f"job-{number}", activity="busy", labels={"app": "job"})
    reaper = world.reaper()
    world.counted("gpus", 10, state="busy")
    world.sweeps(6)
    if world.prometheus:  # here the outage takes the reaper down too
        wait_for(lambda: str(world.stored("summary.json")).count("'Busy'") == 10, "the summary")
        world.kill(reaper)
    world.set_activity("job", "idle")
    if world.prometheus:
        world.reaper()
    wait_for(lambda: len(world.stored().get("hold", {}).get("quiet", ())) == 10, "the hold")
    world.policy(**patient)
    world.counted("workloads", 10, reason="MassIdleHold")
    world.verdict("job", "MassIdleHold")
    world.counted("mass_idle_hold", 1)
    world.sweeps(6)
    events = ("kubectl", "get", "events", "-n", names.NAMESPACE, "--field-selector=reason=MassIdleHold")
    assert ("went quiet together" in world.sandbox.plane.tool(*events).stdout, len(world.pods())) == (True, 10)
    if world.prometheus:
        world.policy(**patient, safety={"paused": True})
        world.set_activity("job", "busy")
        wait_for(lambda: "hold" not in world.stored(), "the hold to end with the outage")
        assert len(world.pods()) == 10
    else:
        assert world.cli("lift-hold").returncode == 0
        world.gone("job")
        assert world.events("job-0", "GPUIdle")


def test_failover_keeps_idle_time_and_a_paused_leader_does_no_harm(skipping):
    world = skipping
    world.node()
    world.pod("idle")
    world.pod("resumes")
    world.running(None, 2)
    first = world.reaper(lease="4s")
    before, _ = world.skip_to("idle", "Warned")
    world.skip_to("resumes", "Warned")
    world.noted()
    first.popen.send_signal(signal.SIGSTOP)
    world.set_activity("resumes", "busy")
    second = world.reaper()  # it leads once the Lease has expired
    assert world.skip_to_reclaim("idle")["at"] >= before.deadline
    first.popen.send_signal(signal.SIGCONT)  # it still believes that both are warned and now overdue

    assert len(world.events("idle", "GPUIdle")) == 1  # the clock did not start again
    first.wait_until_ready()
    wait_for(lambda: not first.metric("gpu_bailiff_leader"), "the first to stand down")
    world.sweeps(3, second)
    assert (first.metric("gpu_bailiff_reclaims_total"), len(world.stored()["reclaims"])) == (0, 1)
    assert world.running("resumes")
    world.event("resumes", "GPUIdleWithdrawn")
