from datetime import datetime

import pytest

from bailiff import names
from bailiff.overrides import timeout_in_force
from bailiff.policy.calendar import parse_window, wall_clock
from bailiff.policy.model import Profile
from bailiff.policy.parse import parse_policy
from bailiff.yamlfile import FileError
from bailiffctl.backtest.replay import Replay
from bailiffctl.sandbox.gpus import SimulatedNode
from bailiffctl.sandbox.scenarios import dcgm_page
from reaper.observe.telemetry.exposition import PageParser
from tests.support.timeline import HOUR, Timeline

POLICY = """
timeZone: Europe/Berlin
idle: {mode: enforce}
profiles:
  - {name: deadline, match: {during: [2027-01-20/2027-01-31]}, idle: {mode: observe}}
  - {name: day, match: {gpuTypes: [h100], during: [Mon-Fri 08:00-20:00]}, idle: {timeout: 30m}}
  - {name: night, match: {gpuTypes: [h100]}, idle: {timeout: 4h}}
  - {name: spot, match: {nodeLabels: {pool: spot}}, idle: {timeout: 20m}}
  - {name: large, match: {minGpus: 2}, idle: {timeout: 40m}}
"""


def instant(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("window", "inside", "outside"),
    [  # 2027-01-04 is a Monday
        ("Mon-Fri 08:00-20:00", ["01-04T08:00", "01-08T19:59"], ["01-04T07:59", "01-04T20:00", "01-09T12:00"]),
        ("Fri 22:00-06:00", ["01-08T22:00", "01-09T05:59"], ["01-08T05:00", "01-09T06:00", "01-09T23:00"]),
        ("Sun 23:00-01:00", ["01-04T00:30"], ["01-03T00:30"]),
        ("22:00-24:00", ["01-04T23:59"], ["01-05T00:00"]),
        ("22:00-00:00", ["01-04T23:59"], ["01-05T00:00"]),
        (" saturday , SUN ", ["01-09T00:00", "01-10T23:59"], ["01-11T00:00"]),
        ("Fri \N{EN DASH} Mon 9:00 - 17:00", ["01-10T09:00", "01-11T16:00"], ["01-12T12:00"]),
        ("2027-01-20/2027-01-31", ["01-20T00:00", "01-31T23:59"], ["01-19T23:59", "02-01T00:00"]),
        ("2027-01-20", ["01-20T12:00"], ["01-21T00:00"]),
    ],
)
def test_windows(window, inside, outside):
    holding = [at for at in inside + outside if parse_window(window).holds(datetime.fromisoformat(f"2027-{at}"))]
    assert holding == inside


@pytest.mark.parametrize(
    ("night", "window", "hours"),
    [
        ("03-27", "Sat 22:00-06:00", 7),
        ("10-30", "Sat 22:00-06:00", 9),
        ("03-27", "02:00-03:00", 0),
        ("10-30", "02:00-03:00", 2),
    ],
)
def test_a_window_follows_the_wall_clock_when_it_changes(night, window, hours):
    noon = instant(f"2027-{night}T12:00Z")
    minutes = (wall_clock(noon + 60 * minute, "Europe/Berlin") for minute in range(24 * 60))
    assert sum(map(parse_window(window).holds, minutes)) == 60 * hours


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ("during: [Mon-Fry]", '"fry" is no day'),
        ("during: [8-20]", 'write it like "Mon-Fri 08:00-20:00"'),
        ("during: ['08:00-08:00']", "two different times"),
        ("during: ['08:00-25:00']", "from 00:00 to 24:00"),
        ("during: [2027-01-31/2027-01-20]", "did you mean 2027-01-20/2027-01-31?"),
        ("during: [2027-02-30]", "out of range"),
        ("during: [01/02/2027]", "write it like"),
        ("minGpus: many", "use a number"),
        ("gpuTypes: [H100]}, requests: {maxGpusPerPod: 1", "can set only idle"),
    ],
)
def test_a_bad_match_is_refused(match, message):
    with pytest.raises(FileError) as refusal:
        parse_policy(f"profiles: [{{name: a, match: {{{match}}}}}]")
    assert message in str(refusal.value)


def test_a_bad_time_zone_is_answered_with_the_nearest():
    with pytest.raises(FileError, match='did you mean "Europe/Berlin"'):
        parse_policy("timeZone: Europe/Berln")


def stamped(start, model="NVIDIA-H100-80GB-HBM3", gpus=1, **node):
    """As the webhook, which knows no node, would stamp it."""
    line = Timeline(SimulatedNode("n", cards=gpus, model=model, **node), POLICY)
    line.now = instant(start)
    stamp = {names.IDLE_TIMEOUT: "1h", names.TIMEOUT_FROM: "default"}
    return line.add("p", limits={"nvidia.com/gpu": gpus}, devices=gpus, annotations=stamp)


@pytest.mark.parametrize(
    ("start", "hardware", "warned", "reclaimed"),
    [
        ("2027-01-04T10:00+01:00", {}, "10:30", "10:45"),
        ("2027-01-04T21:00+01:00", {}, "01:00", "01:15"),
        ("2027-01-05T05:00+01:00", {}, "08:00", "08:15"),  # long overdue by the day's timeout, and still warned in full
        ("2027-01-04T19:20+01:00", {}, "23:20", "23:35"),  # the night withdraws the warning of 19:50
        ("2027-01-31T21:00+01:00", {}, "01:00", "01:15"),
        ("2027-01-31T19:00+01:00", {}, "00:00", "00:15"),
        ("2027-01-04T10:00+01:00", {"model": "T4"}, "11:00", "11:15"),
        ("2027-01-04T10:00+01:00", {"model": "T4", "gpus": 2}, "10:40", "10:55"),
        ("2027-01-04T10:00+01:00", {"model": "T4", "labels": {"pool": "spot"}}, "10:25", "10:35"),
    ],
)
def test_the_reaper_follows_the_calendar_and_the_hardware(start, hardware, warned, reclaimed):
    line = stamped(start, **hardware)
    rehearse = line.decide
    line.decide = lambda w, found: rehearse(w, found) if w.enforced else line.states.apply(w, found, line.now).reason
    line.run(6 * HOUR)
    times = [f"{wall_clock(at['p'], 'Europe/Berlin'):%H:%M}" for at in (line.warned, line.reclaimed)]
    assert times == [warned, reclaimed]


@pytest.mark.parametrize(
    ("value", "origin", "copy", "profile", "minutes"),
    [
        ("4h", "user", None, "day", 240),
        ("4h", "default", None, "day", 240),  # raised by hand
        ("4h", "default", "1h", "day", 240),
        ("4h", "default", "4h", "day", 30),  # stamped while the default was longer
        ("4h", "night", "4h", "default", 60),
        ("8h", "removed", "8h", "default", 60),
        ("4h", "default", "4h", "default", 240),  # an ordinary change is for new pods only
    ],
)
def test_only_a_timeout_that_came_from_the_policy_follows_it(value, origin, copy, profile, minutes):
    policy = parse_policy(POLICY)
    pod = {names.IDLE_TIMEOUT: value, names.TIMEOUT_FROM: origin} | ({names.STAMPED: copy} if copy else {})
    in_force = next((p for p in policy.profiles if p.name == profile), None) or Profile("default", idle=policy.idle)
    assert timeout_in_force({}, pod, in_force, policy).seconds == 60 * minutes


def test_backtest_replays_them():
    line, parser = stamped("2027-01-05T05:00+01:00"), PageParser("n", per_container=False)
    replay = Replay(line.policy, [])
    for sweep in range(480):
        now = line.now + 30 * sweep
        replay.step(parser.parse(dcgm_page(line.node, now), now), now)
    assert [reclaim.at for reclaim in replay.reclaims[0]] == ["2027-01-05T07:15:00Z"]
