"""Work that a device's own metrics hide is kept, and what is plainly idle is still reclaimed."""

import json

import pytest

from bailiffctl.sandbox.gpus import Row, SimulatedNode, render
from bailiffctl.sandbox.scenarios import dcgm_page, dcgm_rows
from reaper.judge.clock import Clock
from reaper.judge.evidence import Evidence
from reaper.model.reasons import Reason
from tests.support.faults import CASES, GPU, HAMI, HAMI_MONITORED, MIG, NPU, ON_MIG, POLICY, SLICED
from tests.support.timeline import HOUR, START, Timeline

ON_SEVEN = ON_MIG | {"instances": 7}
PARTS = [
    pytest.param(ON_MIG, MIG, "engine-stuck-on-some", id="mig"),
    pytest.param(ON_SEVEN, MIG, "engine-stuck-on-some", id="small mig"),
    pytest.param(HAMI_MONITORED, HAMI, "monitor-stuck-on-some", id="hami"),
]


def timeline(node, limits, policy=None, **activities):
    line = Timeline(
        SimulatedNode("n", **{"cards": 2} | node), json.dumps({"idle": {"mode": "enforce"}} | (policy or {}))
    )
    for name, activity in activities.items():
        line.add(name, activity, limits, labels={"pod": name})
    return line


def restart_reaper(line):
    """Only the distrust in the pods' conditions is left."""
    old, line.evidence = line.evidence, Evidence()
    for uid, clock in old.clocks.items():
        line.evidence.clocks[uid] = Clock(Reason.NO_TELEMETRY, "", line.now, distrust=clock.distrust)


def overwrite(line, values):
    line.page = lambda: render([Row(row.labels, row.values | values()) for row in dcgm_rows(line.node, line.now)])


def profile(**thresholds):
    return {"profiles": [{"name": "own", "match": {"labels": {"pod": "p"}}, "idle": {"thresholds": thresholds}}]}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_case_has_its_right_outcome(case):
    line = timeline(case.node, case.limits, POLICY)
    for index, (activity, _) in enumerate(case.expected()):
        line.add(f"p{index}", activity, case.limits, **{} if index else case.first_pod)
    line.run(600 * case.sets_in).node.scenario = case.scenario
    line.tenants["p0"].activity = case.then or line.tenants["p0"].activity
    line.run(2 * HOUR)
    assert [line.outcome(name) for name in line.pods] == [outcome for _, outcome in case.expected()]


@pytest.mark.parametrize(("node", "limits", "fault"), PARTS)
def test_unexplained_work_protects_every_part_across_a_restart_until_it_ends(node, limits, fault):
    line = timeline(node, limits, p="busy", other="idle").run(600)
    line.node.scenario = fault
    restart_reaper(line.run(600))
    assert line.run(2 * HOUR).warned == {}
    line.tenants["p"].activity = "idle"
    ended = line.now
    line.run(70 * 60)
    assert min(line.reclaimed["p"], line.reclaimed["other"]) - ended >= HOUR


@pytest.mark.parametrize(("node", "limits", "fault"), PARTS)
def test_a_neighbour_that_starts_later_does_not_clear_the_part_that_went_quiet(node, limits, fault):
    line = timeline(node, limits, p="busy", other="idle").run(600)
    line.node.scenario = fault
    line.run(600).tenants["other"].activity = "busy"
    assert line.run(2 * HOUR).outcome("p") == "Contradiction"


@pytest.mark.parametrize(("node", "limits", "fault"), PARTS)
@pytest.mark.parametrize("restart", [False, True])
def test_an_idle_part_is_reclaimed_once_its_neighbours_metrics_recover(node, limits, fault, restart):
    line = timeline(node, limits, p="busy", other="idle").run(600)
    line.node.scenario = fault
    line.run(600)
    if restart:
        restart_reaper(line)
    line.run(300).node.scenario = ""
    assert line.run(70 * 60).reclaimed.keys() == {"other"}


@pytest.mark.parametrize(("node", "limits"), [(ON_MIG, MIG), (HAMI_MONITORED, HAMI)])
@pytest.mark.parametrize("lag", [0, 60])
def test_a_neighbour_that_works_on_and_off_does_not_keep_an_idle_part(node, limits, lag):
    line, pages = timeline(node, limits, p="idle", other="busy"), {}

    def late_page():
        pages[line.now] = dcgm_page(line.node, line.now)
        return pages.get(line.now - lag, b"")

    line.page = late_page
    for turn in range(18):
        line.run(300).tenants["other"].activity = "busy" if turn % 2 else "idle"
    assert line.reclaimed.keys() == {"p"}


def test_one_sample_of_unexplained_work_restarts_the_clock():
    line = timeline(HAMI_MONITORED | {"scenario": "monitor-stuck-at-zero"}, HAMI, p="idle").run(HOUR)
    line.tenants["p"].activity = "light"
    worked = line.run(30).now
    line.tenants["p"].activity = "idle"
    assert line.run(70 * 60).reclaimed["p"] - worked >= HOUR


def test_energy_that_no_mig_instance_explains_is_work():
    assert timeline(ON_MIG, MIG, p="bursty").run(2 * HOUR).warned == {}


def test_memory_that_a_sharer_leaves_behind_does_not_restart_the_others_clocks():
    line = timeline(HAMI_MONITORED, HAMI, p="idle")
    overwrite(line, lambda: {"DCGM_FI_DEV_FB_USED": 9000 if line.now < START + HOUR else 4000})
    assert line.run(77 * 60).outcome("p") == "reclaimed"


@pytest.mark.parametrize("restart", [False, True])
def test_a_contradicted_share_is_not_believed_when_its_card_goes_unseen(restart):
    line = timeline(HAMI_MONITORED | {"scenario": "monitor-stuck-at-zero"}, HAMI, p="busy").run(600)
    line.page = lambda: b""
    if restart:
        restart_reaper(line)
    assert line.run(2 * HOUR).warned == {}


def test_a_share_is_judged_by_its_monitor_where_there_is_no_dcgm():
    assert timeline(HAMI_MONITORED | {"scenario": "down"}, HAMI, p="idle").run(2 * HOUR).outcome("p") == "reclaimed"


@pytest.mark.parametrize("scenario", ["", "no-profiling"])
@pytest.mark.parametrize("first_watts", [None, 30])
def test_rest_just_below_light_work_is_idle(scenario, first_watts):
    line = timeline({"scenario": scenario}, GPU, p="idle")
    if first_watts:
        overwrite(line, lambda: {"DCGM_FI_DEV_POWER_USAGE": first_watts} if line.now <= START + 60 else {})
        line.run(60)
    line.tenants["p"].activity = "faint"
    line.run(HOUR).tenants["p"].activity = "resting"
    assert line.run(70 * 60).outcome("p") == "reclaimed"


@pytest.mark.parametrize("activity", ["faint", "light", "busy"])
def test_utilization_that_sticks_without_profiling_fields_is_still_contradicted(activity):
    line = timeline({"scenario": "no-profiling"}, GPU, p=activity).run(600)
    overwrite(line, lambda: {"DCGM_FI_DEV_GPU_UTIL": 0, "DCGM_FI_DEV_MEM_COPY_UTIL": 0})
    assert line.run(3 * HOUR).warned == {}


def test_a_step_down_in_power_does_not_make_dead_profiling_fields_believed():
    line = timeline({}, GPU, p="light").run(600)
    line.node.scenario = "activity-stuck-at-zero"
    overwrite(line, lambda: {"DCGM_FI_DEV_POWER_USAGE": 97})
    assert line.run(2 * HOUR).outcome("p") == "Contradiction"


def test_a_distrust_outlasts_a_dip_in_power_and_a_brief_recovery_after_a_restart():
    line = timeline({}, GPU, p="busy").run(600)
    line.node.scenario = "activity-stuck-at-zero"
    restart_reaper(line.run(600))
    overwrite(line, lambda: {"DCGM_FI_DEV_POWER_USAGE": 240} if line.now == START + 1500 else {})
    line.run(600).node.scenario = ""
    line.run(120).node.scenario = "activity-stuck-at-zero"
    assert line.run(2 * HOUR).warned == {}


@pytest.mark.parametrize(
    ("resource", "scenario", "others", "outcome"),
    [
        ("example.com/npu", "no-pod-labels", {}, "NoTelemetry"),
        ("nvidia.com/passed-through", "no-pod-labels", GPU, "NoTelemetry"),
        ("nvidia.com/a100", "no-pod-labels", {}, "reclaimed"),
        ("example.com/card", "", GPU, "reclaimed"),
    ],
)
def test_an_extra_resource_is_judged_only_by_cards_known_to_be_it(resource, scenario, others, outcome):
    node = {"cards": 1, "scenario": scenario, "resources": {resource: 1} | others}
    line = timeline(node, {resource: 1}, {"requests": {"extraResources": [resource]}}, p="idle")
    assert line.run(2 * HOUR).outcome("p") == outcome


def test_an_idle_card_says_nothing_of_the_same_pods_other_device():
    line = timeline({"resources": GPU | NPU}, GPU | NPU, POLICY, p="idle")
    assert line.run(2 * HOUR).outcome("p") == "NoTelemetry"


def test_raised_thresholds_do_not_bear_on_a_holder_that_is_judged_by_its_node():
    line = timeline({"scenario": "no-pod-labels"}, GPU, profile(utilization=2), p="probed", other="idle").run(2 * HOUR)
    assert (line.outcome("p"), line.outcome("other")) == ("reclaimed", "Unattributed")


def test_a_profiles_own_engine_threshold_stands():
    line = timeline({}, GPU, profile(utilization=2, engineActivity=0.005), p="probed")
    assert line.run(2 * HOUR).outcome("p") == "Busy"


def test_kernels_between_the_samples_are_not_taken_for_a_probe():
    line = timeline(HAMI_MONITORED, HAMI, profile(utilization=2), p="bursty", other="busy")
    assert line.run(2 * HOUR).outcome("p") == "Busy"


def test_lowered_thresholds_protect():
    lax = {"telemetry": {"thresholds": {"utilization": 5, "engineActivity": 0.05}}}
    node = SLICED | {"scenario": "every-sharer"}
    line = timeline(node, GPU, lax | profile(utilization=0), p="probed", other="idle").run(2 * HOUR)
    assert (line.outcome("p"), line.outcome("other")) == ("SharedDevice", "reclaimed")


def test_top_level_idle_thresholds_apply_to_all():
    line = timeline({}, GPU, {"idle": {"mode": "enforce", "thresholds": {"utilization": 1}}}, p="probed")
    assert line.run(2 * HOUR).outcome("p") == "reclaimed"
