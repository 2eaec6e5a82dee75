import asyncio

import pytest

from bailiff.kube.client import ApiError
from reaper.decide.events import Held, Reclaimed, Stale
from reaper.model.signs import Life, Sign
from tests.support.old_rig import Rig, path_of

GROUP = {"skypilot-cluster-name": "a"}


@pytest.fixture
def due(monkeypatch):
    """A group of two holders and a head without GPUs, warned, at its deadline."""
    rig = Rig(monkeypatch, "{idle: {mode: enforce}, exempt: {labels: {keep: '*'}}}")
    rig.add("a", labels=GROUP).add("b", labels=GROUP).add("head", {}, labels=GROUP).add("other", {}).run(60)
    rig.now += 30
    for clock in rig.evidence.clocks.values():
        clock.through = rig.now
    (rig.proposed,) = rig.workloads()
    rig.outcome = lambda: asyncio.run(rig.gate.reclaim(rig.proposed, rig.policy, rig.judge))
    return rig


def refuse(rig, status, message="no", *, pod="b", dry_run=True):
    def refusal(path, is_dry_run):
        if path.startswith(path_of(pod)) and is_dry_run == dry_run:
            raise ApiError(status, message)

    rig.kube.refusal = refusal


def test_a_group_goes_as_one_reclaim_which_is_recorded_first(due):
    written = len(due.kube.writes)
    assert isinstance(due.outcome(), Reclaimed)
    assert "configmaps" in due.kube.writes[written][0]
    assert (due.evicted(), [entry.gpus for entry in due.store.state.reclaims]) == (["a", "b", "head"], [2])


@pytest.mark.parametrize(
    "change",
    [
        lambda rig: setattr(rig, "leads", False),
        lambda rig: rig.add("joins", labels=GROUP),
        lambda rig: rig.kube.documents.pop(path_of("b")),
        lambda rig: rig.kube.documents[path_of("b")]["metadata"].update(annotations={"gpu-bailiff/idle-timeout": "4h"}),
        lambda rig: setattr(rig, "at_the_gate", lambda: rig.works("b")),
        lambda rig: setattr(rig, "at_the_gate", lambda: setattr(rig, "life", Life(Sign(rig.now, "typing")))),
        lambda rig: setattr(rig, "at_the_gate", lambda: setattr(rig, "life", Life(doubt="no answer"))),
        lambda rig: setattr(rig, "at_the_gate", lambda: setattr(rig, "leads", False)),
        lambda rig: setattr(rig.inventory.policy, "resource_version", "not the API server's"),
        lambda rig: refuse(rig, 409),
        lambda rig: refuse(rig, 503),
    ],
    ids=["deposed", "joins", "leaves", "asks", "works", "lives", "unheard", "late", "policy", "conflict", "outage"],
)
def test_whatever_has_changed_since_the_sweep_stops_it(due, change):
    change(due)
    assert (due.outcome(), due.evicted()) == (Stale(), [])
    assert {entry.outcome for entry in due.store.state.reclaims} <= {"failed"}


def budget(rig):
    manifest = {"metadata": {"name": "pdb"}, "spec": {"selector": {"matchLabels": GROUP}}}
    path = "/apis/policy/v1/namespaces/ml/poddisruptionbudgets/pdb"
    rig.kube.documents[path] = manifest | {"status": {"disruptionsAllowed": 2}}


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        (budget, "DisruptionBudget", "allows 2 of the 3"),
        (lambda rig: refuse(rig, 429, "violates the disruption budget"), "DisruptionBudget", "forbids"),
        (lambda rig: refuse(rig, 403, "forbidden."), "Refused", "forbidden"),
        (lambda rig: rig.add("kept", {}, labels=GROUP | {"keep": "1"}), "Refused", "exempt"),
        (lambda rig: rig.set_policy("safety: {maxReclaimsPerHour: 0}"), "ReclaimBudget", "used up"),
    ],
)
def test_an_obstacle_to_any_pod_holds_them_all(due, change, reason, words):
    change(due)
    outcome = due.outcome()
    assert isinstance(outcome, Held)
    assert (outcome.obstacle.reason, words in outcome.obstacle.detail, due.evicted()) == (reason, True, [])


@pytest.mark.parametrize(("status", "outcome"), [(409, "failed"), (0, "pending")])
def test_a_write_with_no_clear_answer_still_spends_the_budget(due, status, outcome):
    refuse(due, status, pod="a", dry_run=False)
    assert (due.outcome(), due.store.state.reclaims[0].outcome) == (Stale(), outcome)


def test_a_namespace_that_takes_too_long_to_read_is_refused(due, monkeypatch):
    async def endless(*_):
        yield await asyncio.Future()

    monkeypatch.setattr("reaper.observe.companions.MAX_READ_SECONDS", 0)
    due.kube.pages = endless
    obstacle = ("Refused", "the pods in namespace ml and their owners take more than 0 s to read")
    assert (due.outcome(), due.evicted()) == (Held(obstacle), [])
