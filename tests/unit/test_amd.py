"""AMD GPUs are judged by the same rules as NVIDIA's, and only observed until the policy opts in."""

import pytest

from bailiffctl.sandbox.gpus import Row, SimulatedNode, render
from bailiffctl.sandbox.scenarios import dcgm_page, dcgm_rows
from reaper.observe.telemetry.exposition import PageParser
from tests.support.faults import AMD, AMD_FAULTS, AMD_HALF, GPU, ON_AMD_HALVES
from tests.support.timeline import HOUR, Timeline

OPTED_IN = "idle: {mode: enforce, optIn: [amd]}"


def timeline(policy=OPTED_IN, **node):
    return Timeline(SimulatedNode("n", **{"cards": 2, "vendor": "amd"} | node), policy)


@pytest.mark.parametrize("fault", AMD_FAULTS, ids=lambda fault: fault.name)
def test_each_fault_has_its_right_outcome(fault):
    line = timeline(**fault.node)
    for index, (activity, _) in enumerate(fault.expected()):
        line.add(f"p{index}", activity, fault.limits)
    line.run(600 * fault.sets_in).node.scenario = fault.scenario
    line.run(2 * HOUR)
    for index, (_, outcome) in enumerate(fault.expected()):
        assert f"p{index}" not in line.warned if outcome == "kept" else line.outcome(f"p{index}") == outcome


def test_units_are_converted_and_the_busiest_engine_counts():
    values = {"gpu_energy_consumed": 5e6, "pcie_bandwidth": 80, "gpu_used_vram": 283, "gpu_average_package_power": 41}
    labels = {"gpu_id": "3", "gpu_partition_id": "0", "gpu_uuid": "u"}
    engines = [Row(labels | {"xcc_index": str(n)}, {"gpu_gfx_busy_instantaneous": 50 * (n == 1)}) for n in range(3)]
    (reading,) = PageParser("n", per_container=False).parse(render([Row(labels, values), *engines]), 0)
    assert (reading.vendor, reading.is_mig) == ("amd", False)
    assert reading.values == {"energy": 5, "pcie-tx": 1e7, "memory": 283, "power": 41, "engine": 0.5}


@pytest.mark.parametrize(
    ("policy", "enforced", "explained"),
    [
        ("idle: {mode: enforce}", False, True),
        (OPTED_IN, True, False),
        ("idle: {optIn: [amd]}", False, False),
        (
            "{idle: {mode: enforce}, profiles: [{name: a, match: {gpuTypes: [MI300X]}, idle: {optIn: [amd]}}]}",
            True,
            False,
        ),
    ],
)
def test_enforcing_takes_both_the_mode_and_the_opt_in(policy, enforced, explained):
    (workload,) = timeline(policy).add("p", limits=AMD).workloads()
    assert (workload.enforced, "idle.optIn" in workload.observed_because) == (enforced, explained)


@pytest.mark.parametrize(
    ("vendor", "limits"), [("amd", GPU), ("nvidia", AMD), ("amd", GPU | AMD), ("nvidia", GPU | AMD)]
)
@pytest.mark.parametrize("scenario", ["", "no-pod-labels"])
def test_one_vendors_idle_cards_say_nothing_of_anothers(vendor, limits, scenario):
    line = timeline(vendor=vendor, cards=1, resources=GPU | AMD, scenario=scenario).add("p", limits=limits)
    assert line.run(2 * HOUR).outcome("p") == "NoTelemetry"


def test_each_vendors_holder_on_a_mixed_node_is_judged_by_its_own_card():
    line = timeline(cards=1, resources=GPU | AMD, scenario="no-pod-labels").add("amd", "busy", AMD)
    nvidia = SimulatedNode("n", cards=1)
    line.add("nvidia", devices=0).page = lambda: dcgm_page(line.node, line.now) + dcgm_page(nvidia, line.now)
    line.run(2 * HOUR)
    assert (line.outcome("amd"), line.outcome("nvidia")) == ("Unattributed", "reclaimed")


def test_a_node_is_not_idle_while_one_of_its_partitions_is_unseen():
    line = timeline(**ON_AMD_HALVES, scenario="no-pod-labels").add("p", limits=AMD_HALF)
    line.page = lambda: render([row for row in dcgm_rows(line.node, line.now) if row.labels["gpu_id"] == "0"])
    assert line.run(2 * HOUR).outcome("p") == "NoTelemetry"
