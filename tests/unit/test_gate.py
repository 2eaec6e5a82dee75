"""What happens between a sweep's verdict and the reclaim."""

import asyncio
import math

import pytest

from bailiff import names
from bailiff.times import format_instant
from bailiffctl.sandbox.api import path_of
from tests.support.controllers import disruption_budget

GROUP = {"skypilot-cluster-name": "a"}
POLICY = "idle: {mode: enforce, timeout: 10m}\nexempt: {labels: {keep: '*'}}\n"
SWEEPS_READING, DRY_RUN = "GET http://.*/metrics", r"\?dryRun"
ONE_SWEEP = 0.9  # minutes: with time for it to be slow


@pytest.fixture
def due(new_rig):
    """A group of two holders and a head without GPUs, warned, and one sweep short of its deadline."""
    rig = new_rig(POLICY).add("a", labels=GROUP).add("b", labels=GROUP).add("head", {}, labels=GROUP)
    return rig.add("other", {}).run(10.5)


def test_a_group_goes_as_one_reclaim_which_is_recorded_first(due):
    recorded = []
    due.on("/eviction$", lambda _: recorded.extend(due.state()["reclaims"]))
    assert (due.evicted(), due.run(ONE_SWEEP).evicted()) == ([], ["a", "b", "head"])
    assert [entry["gpus"] for entry in recorded] == [entry["gpus"] for entry in due.state()["reclaims"]] == [2]


async def depose(rig):
    rig.set_leader("another")
    await asyncio.sleep(11)  # until it has tried to renew the Lease


async def work(rig):
    rig.set_activity("b", "busy")
    await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("moment", "change"),
    [
        (SWEEPS_READING, depose),
        (SWEEPS_READING, lambda rig: rig.add("joins", labels=GROUP)),
        (SWEEPS_READING, lambda rig: rig.delete("b")),
        (SWEEPS_READING, lambda rig: rig.annotate("b", names.IDLE_TIMEOUT, "4h")),
        (DRY_RUN, work),
        (DRY_RUN, lambda rig: rig.set_cpu("head", 2)),
        (DRY_RUN, lambda rig: rig.set_cpu("b", None)),
        (f"GET .*/{names.POLICY_CONFIGMAP}", lambda rig: rig.set_policy("idle: {mode: observe}")),
        (DRY_RUN, lambda rig: rig.refuse("pods/b/eviction", 409)),
        (DRY_RUN, lambda rig: rig.refuse("pods/b/eviction", 503)),
    ],
    ids=["deposed", "joins", "leaves", "asks", "works", "lives", "unheard", "policy", "conflict", "outage"],
)
def test_whatever_has_changed_since_the_sweep_stops_it(due, moment, change):
    hook = due.on(moment, lambda _: change(due))
    assert (due.run(ONE_SWEEP).evicted(), hook.times) == ([], 0)
    assert set(due.outcomes()) <= {"failed"}
    assert set(due.reasons("a")) <= {"GPUIdle", "GPUIdleWithdrawn"}


def test_a_leader_deposed_at_the_last_moment_leaves_the_next_one_a_reclaim_that_was_not_made(due):
    due.on(DRY_RUN, lambda _: depose(due))
    assert due.run(ONE_SWEEP).evicted() == []
    due.set_leader("").run(2)
    assert (due.outcomes(), due.evicted(), "GPUReclaimed" in due.reasons("a")) == (["failed"], [], False)


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        (lambda rig: rig.create(disruption_budget(GROUP, 2)), "DisruptionBudget", "allows 2 of the 3"),
        (lambda rig: rig.refuse("b/eviction", 429, "violates the disruption budget"), "DisruptionBudget", "forbids"),
        (lambda rig: rig.refuse("b/eviction", 403, "forbidden."), "Refused", "forbidden"),
        (lambda rig: rig.add("kept", {}, labels=GROUP | {"keep": "1"}), "Refused", "exempt"),
        (lambda rig: rig.set_policy(POLICY + "safety: {maxReclaimsPerHour: 0}"), "ReclaimBudget", "used up"),
    ],
)
def test_an_obstacle_to_any_pod_holds_them_all(due, change, reason, words):
    change(due)
    condition = due.run(1).condition("a")
    assert (condition["reason"], words in condition["message"], due.evicted()) == (reason, True, [])


@pytest.mark.parametrize(("status", "outcome"), [(409, "failed"), (0, "pending")])
def test_a_write_with_no_clear_answer_still_spends_the_budget(due, status, outcome):
    due.refuse("pods/a/eviction$", status)
    assert (due.run(ONE_SWEEP).outcomes(), due.evicted(), due.reasons("a")) == ([outcome], [], ["GPUIdle"])


def test_a_namespace_that_takes_too_long_to_read_is_refused(new_rig):
    rig = new_rig(POLICY).add("lab", kind="Deployment").run(10.5)
    rig.on("GET /api/v1/namespaces/ml/pods$", lambda _: asyncio.sleep(3600), times=math.inf)
    condition = rig.run(2).condition("lab")
    assert (condition["reason"], len(rig.pods("lab"))) == ("Refused", 1)
    assert "the pods in namespace ml and their owners take more than 30 s to read" in condition["message"]


def test_a_keep_on_a_pod_that_comes_as_the_reclaim_is_recorded_stops_it(new_rig):
    rig = new_rig("idle: {mode: enforce, timeout: 10m}").add("lab", kind="Deployment").run(10.6)
    keep = {"metadata": {"annotations": {"gpu-bailiff/keep-until": format_instant(rig.now + 3600)}}}

    def keep_once_recorded(request):
        if rig.state().get("reclaims"):
            rig.api.patch(path_of(rig.pods("lab")[0]), keep, "kubectl-annotate")

    rig.on("PATCH .*gpu-bailiff-state", keep_once_recorded, landed=True, times=20)
    assert (rig.run(3).outcomes(), len(rig.pods("lab"))) == (["failed"], 1)
