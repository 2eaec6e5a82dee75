"""What reclaims add to the stored ledger. Ten minutes of idleness bring one at minute 11."""

import math
from datetime import date

import pytest
from pytest import approx

from bailiff import names
from bailiff.policy.model import Accounts
from reaper.account.statement import By, draw_up
from reaper.account.store import StoredLedger

POLICY = "idle: {mode: enforce, timeout: 10m}"
TWO = {"nvidia.com/gpu": 2}
RELEASE = "PATCH .*/deployments/lab$"


def statement(rig):
    ledger = rig.stop().call(StoredLedger.read(rig.kube))
    return rig.call(draw_up(ledger, date(2020, 1, 1), date(2200, 1, 1), By.NAMESPACE, Accounts(), rig.now))


def scale_up(rig, by):
    rig.edit("lab", {"spec": {"replicas": 1}}, by)


@pytest.mark.parametrize(
    ("end", "regrets"),
    [
        (lambda rig: scale_up(rig, "kubectl-scale"), 1),
        (lambda rig: scale_up(rig.add("takes-the-cards", TWO), "kubectl-scale"), 1),
        (lambda rig: scale_up(rig, "flux"), 1),
        (lambda rig: rig.delete("lab").add("lab", kind="Deployment"), 1),
        (lambda rig: rig.delete("lab"), 0),
        (lambda rig: rig.delete("lab").add("lab", kind="Deployment", top={"replicas": 0}), 0),
    ],
    ids=["back", "back but waiting", "undone", "made again", "deleted", "replaced"],
)
def test_hours_won_end_when_the_workload_is_back_or_deleted(new_rig, end, regrets):
    rig = new_rig(POLICY, cards=2).add("lab", TWO, kind="Deployment").run(40).stop().start().run(31.5)
    end(rig)
    total = statement(rig.run(8)).total
    assert (total.hours.won, total.reclaims, total.regrets) == (approx(2, abs=0.04), 1, regrets)


def test_hours_won_end_after_a_day_and_leave_out_unobserved_time(new_rig):
    policy = "{idle: {mode: enforce}, telemetry: {interval: 10m, maxGap: 1h}}"
    rig = new_rig(policy).add("lab", TWO, kind="Deployment").add("web/bare").run(4 * 60).stop().run(5 * 60)
    won = {row.name: row.hours.won for row in statement(rig.start().run(20 * 60)).rows}
    # The count starts with the sweep after the reclaim.
    assert won == approx({"ml": 2 * (24 - 5 - 1 / 6), "web": 24 - 5 - 1 / 6}, abs=0.01)


def test_a_reclaim_that_is_refused_wins_nothing(new_rig):
    rig = new_rig(POLICY).add("lab", kind="Deployment")
    rig.refuse(RELEASE, times=math.inf)
    total = statement(rig.run(30)).total
    assert (set(rig.outcomes()), total.hours.won, total.reclaims) == ({"failed"}, 0, 0)


def test_a_reclaim_that_frees_nothing_wins_nothing(new_rig):
    rig = new_rig(POLICY).add("lab", kind="Deployment")
    rig.controllers.follows_owners = False
    total = statement(rig.run(30)).total
    assert (rig.outcomes(), total.hours.won, total.reclaims) == (["stuck"], 0, 1)


@pytest.mark.parametrize(
    "mishap",
    [
        lambda rig: rig.lose_answer(RELEASE),
        lambda rig: rig.kill_at(RELEASE, landed=True),
        lambda rig: rig.on(RELEASE, lambda _: rig.kill_at(f"PATCH .*/{names.LEDGER_CONFIGMAPS}")),
        lambda rig: rig.on(RELEASE, lambda _: rig.kill_at(f"PATCH .*/{names.LEDGER_CONFIGMAPS}", landed=True)),
    ],
)
def test_a_reclaim_counts_once_though_its_leader_never_wrote_it_down(new_rig, mishap):
    mishap(rig := new_rig(POLICY).add("lab", kind="Deployment"))
    total = statement(rig.run(30).stop().start().run(11.5)).total
    assert (total.reclaims, total.regrets, 0.4 < total.hours.won <= 0.51) == (1, 0, True)
