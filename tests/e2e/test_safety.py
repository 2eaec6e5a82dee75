import signal
import sys
import time

from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.processes import wait_for
from tests.support.world import LEASE, STATE

REPLICAS = ("spec", "replicas")
# The reaper, with a wall clock that is ahead by as many seconds as a file says.
SHIFTED = """
import os, pathlib, time
real, file = time.time, pathlib.Path(os.environ["SHIFT"])
time.time = lambda: real() + float(file.read_text() or 0)
from bailiffctl.main import run
run()
"""


def budget(world, name, selector, **spec):
    manifest = manifests.plain(
        "PodDisruptionBudget", name, world.namespace, spec={"selector": {"matchLabels": selector}, **spec}
    )
    return world.create(manifest | {"apiVersion": "policy/v1"})


def leader(*reapers):
    return wait_for(lambda: next((r for r in reapers if r.metric("gpu_bailiff_leader")), None), "a leader")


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
    world = each_source
    timing = {"idle": {"timeout": "8s"}}
    world.policy(**timing)
    world.node(cards=12)
    for number in range(12):
        world.pod(f"job-{number}", activity="busy", labels={"app": "job"})
    reaper = world.reaper(lease="3s")
    wait_for(lambda: reaper.metric("gpu_bailiff_gpus", state="busy") == 12, "all to be seen working")
    world.sweeps(6)
    if world.prometheus:  # here the outage takes the reaper down too
        wait_for(lambda: str(world.stored("summary.json")).count("'Busy'") == 12, "the summary")
        reaper.kill()
        reaper = None
    world.set_activity("job", "idle")
    reaper = reaper or world.reaper()
    since = world.verdict("job", "MassIdleHold")[0].since
    reaper.stop()
    reaper = world.reaper()
    wait_for(
        lambda: reaper.metric("gpu_bailiff_last_sweep_timestamp_seconds") > since + 14, "sweeps well past the timeout"
    )
    assert (len(world.pods()), reaper.metric("gpu_bailiff_mass_idle_hold")) == (12, 1)
    if world.prometheus:
        world.set_activity("job", "busy")
        wait_for(lambda: "hold" not in world.stored(), "the hold to end with the outage")
        assert len(world.pods()) == 12
    else:
        assert world.cli("lift-hold").returncode == 0
        world.gone("job")
        assert world.events("job-0", "GPUIdle")


def test_failover_keeps_idle_time_and_a_paused_leader_does_no_harm(each_source):
    world = each_source
    world.policy(idle={"timeout": "24s", "warnBefore": "12s"}, telemetry={"maxGap": "20s"})
    world.node()
    world.pod("idle")
    world.pod("resumes")
    reapers = [world.reaper(lease="4s"), world.reaper(lease="4s")]
    before = world.verdict("idle", "Warned")[0]
    world.verdict("resumes", "Warned")
    first = leader(*reapers)
    (second,) = set(reapers) - {first}
    holder = world.field(LEASE, "spec", "holderIdentity")
    first.popen.send_signal(signal.SIGSTOP)
    world.set_activity("resumes", "busy")
    wait_for(lambda: world.field(LEASE, "spec", "holderIdentity") != holder, "the other to take over")
    world.gone("idle")
    first.popen.send_signal(signal.SIGCONT)  # it still believes that both are warned and now overdue

    (reclaim,) = world.stored()["reclaims"]
    assert reclaim["at"] >= before.deadline + 3  # the time without a leader earned nothing
    assert len(world.events("idle", "GPUIdle")) == 1  # and the clock did not start again
    first.wait_until_ready()
    world.sweeps(3, second)
    assert (first.metric("gpu_bailiff_leader"), first.metric("gpu_bailiff_reclaims_total")) == (0, 0)
    assert world.running("resumes")
    world.event("resumes", "GPUIdleWithdrawn")


def test_after_a_longer_absence_warnings_are_withdrawn_but_distrust_is_kept(world):
    world.policy(idle={"timeout": "12s", "warnBefore": "6s"})
    stuck = world.node("stuck")
    world.pod("hidden", activity="busy", node=stuck.name)
    world.pod("idle", node=world.node().name)
    reaper = world.reaper()
    wait_for(lambda: reaper.metric("gpu_bailiff_gpus", state="busy") == 1, "its work to be seen")
    stuck.scenario = "activity-stuck-at-zero"
    world.verdict("hidden", "Contradiction")
    first = world.verdict("idle", "Warned")[0]
    reaper.stop()
    stopped = time.time()
    wait_for(lambda: time.time() > max(first.deadline, stopped + 7), "maxGap and the deadline to pass")
    started = time.time()
    world.reaper()
    world.event("idle", "GPUIdleWithdrawn")
    world.gone("idle")
    assert world.stored()["reclaims"][0]["at"] >= started + 12
    assert (world.verdicts("hidden")[0][0].reason, world.events("hidden")) == ("Contradiction", [])


def test_a_clock_that_jumps_earns_no_idle_time(world, tmp_path):
    world.policy(idle={"timeout": "10s", "warnBefore": "5s"}, telemetry={"maxGap": "10m"})
    world.node()
    world.pod("idle")
    shift = tmp_path / "shift"
    shift.write_text("0")
    world.reaper(command=(sys.executable, "-c", SHIFTED), env={"SHIFT": str(shift)})
    world.verdict("idle", "Warned")
    shift.write_text("3")  # too little to count as a gap in the evidence
    world.event("idle", "GPUIdleWithdrawn")
    jumped = time.time()
    shift.write_text("3600")
    world.gone("idle")
    assert world.stored()["reclaims"][0]["at"] - 3600 >= jumped + 10
