from types import SimpleNamespace

import pytest

from bailiff.policy.model import Policy
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.judge.mass_idle import Activity, activities, covered_by, next_hold
from tests.support.timeline import Timeline

NOW = 10_000


def fleet(working, quiet, *, quiet_for=200, steady=True, now=NOW):
    return {f"w{n}": Activity(now, True) for n in range(working)} | {
        f"q{n}": Activity(NOW - quiet_for, steady) for n in range(quiet)
    }


def hold(seen, old=None, lifted_at=0, now=NOW):
    return next_hold(old, seen, lifted_at, Policy(), now)


def test_it_takes_more_than_half_of_ten_or_more_within_ten_minutes():
    assert len(hold(fleet(4, 6)).quiet) == 6
    assert hold(fleet(5, 5)) is None
    assert hold(fleet(0, 9)) is None
    assert hold(fleet(0, 20, quiet_for=700)) is None


def test_notebooks_that_each_ran_one_cell_are_no_outage():
    assert hold(fleet(4, 20, steady=False)) is None


def test_it_lasts_until_they_recover_or_an_admin_lifts_it():
    held, later = hold(fleet(0, 12)), NOW + 86400
    assert hold(fleet(0, 12), held, now=later) == held
    recovered = fleet(0, 12) | {f"q{n}": Activity(later, True) for n in range(9)}
    assert hold(recovered, held, now=later) is None
    assert hold(fleet(0, 12), lifted_at=NOW - 1) is None


@pytest.mark.parametrize(
    ("phases", "outage"),
    [
        ([("loading", 1)], False),
        ([("loading", 12)], False),
        ([("loading", 2), ("busy", 3)], False),
        ([("loading", 2), ("busy", 8)], True),
        ([("light", 60)], True),
        ([("loading", 60)], True),
    ],
)
def test_the_end_of_starting_up_is_no_outage_but_the_end_of_work_is(phases, outage):
    line, held = Timeline(SimulatedNode("n", cards=12)), None
    for number in range(12):
        line.add(f"p{number}")
    for activity, minutes in [*phases, ("idle", 5)]:
        for tenant in line.tenants.values():
            tenant.activity = activity
        for _ in range(2 * minutes):
            line.run(30)
            held = hold(activities(line.workloads(), line.evidence.clocks), held, now=line.now)
    assert bool(held) == outage


def tenants(now=NOW, **quiet_by_namespace):
    """Four that work, and these that went quiet 200 s ago."""
    return {f"w{n}": Activity(now, True, "others") for n in range(4)} | {
        f"{namespace}{n}": Activity(now - 200, True, namespace)
        for namespace, count in quiet_by_namespace.items()
        for n in range(count)
    }


def covered(held, *uids):
    return [covered_by(held)(SimpleNamespace(uid=uid, meta=SimpleNamespace(namespace=uid[0]))) for uid in uids]


def test_it_covers_the_cluster_only_when_three_namespaces_went_quiet():
    assert covered(hold(tenants(a=6)), "a0", "a-idle", "z") == [True, False, False]
    assert covered(hold(tenants(a=3, b=3)), "a0", "b0", "z") == [True, True, False]
    assert covered(hold(tenants(a=2, b=2, c=2)), "a0", "a-idle", "z") == [True, True, True]
    assert covered(hold(tenants(a=2500)), *(f"a{n}" for n in range(2500)), "z") == [True] * 2500 + [False]


def test_it_ends_after_max_timeout_and_no_tenant_can_prolong_it_for_others():
    outage, late, over = tenants(a=4, b=4, c=4), NOW + 86_000, NOW + 86_401
    assert hold(outage, hold(outage), now=over) is None
    again = outage | tenants(late, x=12)
    held = hold(again, hold(again, hold(outage), now=late), now=over)
    assert covered(held, "x0", "a0", "z") == [True, False, False]


def test_a_tenants_hold_does_not_mask_a_real_outage_nor_outlast_it_for_others():
    own, later = tenants(a=6), NOW + 80_000
    outage = own | tenants(later, b=4, c=4, d=4)
    held = hold(outage, hold(outage, hold(own), now=later), now=later + 3600)
    assert covered(held, "b0", "z") == [True, True]
    recovered = outage | {uid: Activity(later + 4000, True, uid[0]) for uid in outage if uid[0] in "bcd"}
    assert covered(hold(recovered, held, now=later + 4000), "a0", "b0", "z") == [True, False, False]
