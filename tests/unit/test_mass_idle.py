import pytest

from bailiff.policy.model import Policy
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.mass_idle import Activity, activities, next_hold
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
            held = hold(activities(line.workloads(), line.ledger.clocks), held, now=line.now)
    assert bool(held) == outage
