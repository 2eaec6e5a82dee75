from collections import Counter
from types import SimpleNamespace

import pytest

from reaper.decide.budgets import in_turns, share_obstacle


def hour(most, *waves):
    """Each wave is how many are due in each namespace. Returns how many of them go."""
    spent = Counter()
    for wave in waves:
        due = [SimpleNamespace(enforced=True, meta=SimpleNamespace(namespace=n)) for n in Counter(wave).elements()]
        left = Counter(wave)
        for namespace in (workload.meta.namespace for workload in in_turns(due, spent)):
            if not share_obstacle(namespace, spent, most, +left, +left):
                spent[namespace] += 1
                left[namespace] -= 1
    return dict(spent)


@pytest.mark.parametrize(
    ("most", "waves", "expected"),
    [
        (20, [{"a": 50}], {"a": 16}),
        (20, [{"a": 50}, {"b": 3}, {"c": 1, "a": 9}], {"a": 16, "b": 1, "c": 1}),
        (20, [{"a": 50, "b": 50}], {"a": 8, "b": 8}),
        (20, [{"a": 50, "b": 2}], {"a": 14, "b": 2}),
        (3, [dict.fromkeys("abcde", 9)], {"a": 1, "b": 1, "c": 1}),
        (1, [{"a": 2}], {"a": 1}),
        (0, [{"a": 2}], {}),
    ],
)
def test_the_budget_is_shared_and_some_is_kept_for_first_reclaims(most, waves, expected):
    assert hour(most, *waves) == expected


def test_one_is_kept_for_each_namespace_that_is_idle_already():
    idle = set("abcdefgh")
    assert [bool(share_obstacle("a", Counter(a=n), 20, {"a"}, idle)) for n in (12, 13)] == [False, True]


def test_one_that_is_ahead_waits_for_one_that_is_being_warned_again():
    assert share_obstacle("a", Counter(a=8, b=1), 20, {"a", "b"}, {"a", "b"})
    assert not share_obstacle("a", Counter(a=8, b=1), 20, {"a"}, {"a", "b"})
