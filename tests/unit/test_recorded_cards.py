"""What the replay of real cards' recordings shows, on simulated cards that draw the same."""

import random
from itertools import count

import pytest

from bailiffctl.sandbox.gpus import Row, SimulatedNode, render
from bailiffctl.sandbox.scenarios import dcgm_rows
from tests.support.timeline import HOUR, Timeline
from tests.unit.test_hidden_work import restart_reaper

UTIL, POWER = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"
MODELS = ["NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-80GB-PCIe", "NVIDIA-L40S"]
H100 = MODELS[0]
with_and_without_profiling = pytest.mark.parametrize("scenario", ["", "no-profiling"])


def card(activity, model=H100, scenario=""):
    return Timeline(SimulatedNode("n", cards=1, model=model, scenario=scenario)).add("p", activity)


def serve(line, change):
    line.page = lambda: render([Row(row.labels, change(row.values)) for row in dcgm_rows(line.node, line.now)])
    return line


def only_power(*watts):
    """A card whose utilisation is always 0. Its power is each of these functions' in turn, for ten minutes at first."""
    line, sweeps = card("idle"), count()
    return serve(line, lambda _: {UTIL: 0, POWER: watts[min(next(sweeps) // 20, len(watts) - 1)]()})


def around(watts, swing):
    noise = random.Random(0)
    return lambda: watts + noise.uniform(-swing, swing)


@pytest.mark.parametrize(("model", "watts"), [*zip(MODELS, [(122, 72), (80, 54), (103, 36)], strict=True)])
def test_simulated_cards_rest_at_the_recorded_power_with_and_without_a_context(model, watts):
    line = Timeline(SimulatedNode("n", cards=2, model=model)).add("p")
    assert [row.values[POWER] for row in dcgm_rows(line.node, line.now)] == pytest.approx(watts, abs=1)


@with_and_without_profiling
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("seconds", [30, 1200])
def test_a_card_that_rests_at_the_power_at_which_it_loaded_a_model_is_reclaimed(model, scenario, seconds):
    line = card("loading", model, scenario).run(seconds)
    line.tenants["p"].activity = "idle"
    assert line.run(78 * 60).outcome("p") == "reclaimed"


@with_and_without_profiling
@pytest.mark.parametrize("activity", ["faint", "light", "bursty", "busy"])
def test_work_is_kept_and_the_rest_after_it_is_reclaimed(activity, scenario):
    line = card(activity, scenario=scenario)
    assert line.run(90 * 60).warned == {}
    line.tenants["p"].activity = "idle"
    assert line.run(63 * 60).outcome("p") == "reclaimed"


@with_and_without_profiling
def test_light_work_whose_fields_stick_is_kept_on_a_card_that_was_seen_to_rest(scenario):
    line = card("idle", scenario=scenario).run(300)
    line.tenants["p"].activity = "light"
    serve(
        line.run(600), lambda values: {name: 0 if "UTIL" in name or "PROF" in name else values[name] for name in values}
    )
    assert line.run(2 * HOUR).warned == {}


@pytest.mark.parametrize("swing", [5, 30])
def test_varying_power_contradicts_a_utilization_that_has_always_been_0(swing):
    line = only_power(around(11, 0.1), around(90, swing)).run(HOUR)
    assert line.outcome("p") == "Contradiction"
    restart_reaper(line)
    assert (line.run(2 * HOUR).outcome("p"), line.warned) == ("Contradiction", {})


def test_a_card_with_only_power_is_reclaimed_once_that_settles():
    assert only_power(around(90, 20), around(11, 0.1)).run(2 * HOUR).outcome("p") == "reclaimed"


@pytest.mark.parametrize(("bare", "with_context"), [(72, 122), (54, 80), (36, 103)])
def test_opening_a_context_is_not_work(bare, with_context):
    line = only_power(around(bare, 0.1), around(bare, 0.1), around(with_context, 1))
    assert line.run(77 * 60).outcome("p") == "reclaimed"


def test_varying_power_does_not_contradict_profiling_fields_that_are_alive():
    watts = around(122, 10)
    assert serve(card("idle"), lambda values: values | {POWER: watts()}).run(77 * 60).outcome("p") == "reclaimed"


def test_varying_power_leaves_the_working_power_that_a_restart_handed_on():
    line = card("busy", scenario="no-profiling").run(600)
    watts, stuck = around(550, 20), {UTIL: 0, "DCGM_FI_DEV_MEM_COPY_UTIL": 0}
    restart_reaper(serve(line, lambda values: values | stuck | {POWER: watts()}).run(600))
    serve(line.run(600), lambda values: values | stuck | {POWER: 550})
    assert (line.run(2 * HOUR).outcome("p"), line.warned) == ("Contradiction", {})
