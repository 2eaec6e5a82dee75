"""Sorting Prometheus's series by device, and leaving out repeats, changes nothing that is read or judged."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailiff.policy.model import Policy
from reaper.judge.evidence import Evidence
from reaper.model.readings import Signal, Snapshot
from reaper.observe.telemetry.http import FetchError
from reaper.observe.telemetry.samples import Tracks, new_readings
from reaper.observe.telemetry.series import METRICS, Assembler, add_value, read_labels

UTILIZATION, POWER, DECODER = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_DEC_UTIL"
NAMES = [UTILIZATION, POWER, DECODER]
COMPACT = {"separators": (",", ":")}


def series(name, card, samples, pod="a"):
    labels = {"UUID": f"GPU-{card}", "__name__": name, "namespace": "lab", "pod": pod}
    return {"metric": labels, "values": sorted(samples.items())}


def reply(result, style=COMPACT, **more):
    return json.dumps({"status": "success", "data": {"result": result}} | more, **style).encode()


def read(replies, before=None):
    tracks = Tracks()
    for name, body in replies.items():
        tracks.add(name, body)
    return new_readings(tracks.by_node(lambda _: "n"), before or {})


def essence(readings):
    return {(r.device, r.at): (r.values, set(r.invalid), set(r.pods)) for r in readings}


PODS = st.sampled_from(["a", "a", "a", "b", "}", "]\n", '},"values":[[1,"0"]]},{"metric":{', f'"__name__":"{POWER}"'])
VALUES = st.sampled_from(["0", "0", "40", "1e+02", "101", "-1", "+Inf", '"', "1,2", "]}"])
SAMPLES = st.fixed_dictionaries({1: VALUES, 2.5: VALUES}) | st.dictionaries(st.sampled_from([1, 2.5, 3]), VALUES)
STORED = st.lists(st.tuples(st.integers(0, 3), SAMPLES, PODS), max_size=8)


@given(
    st.fixed_dictionaries(dict.fromkeys(NAMES, STORED)),
    st.sampled_from([COMPACT, COMPACT, COMPACT, {}, {"indent": 1}]),
    st.sampled_from([{}, {}, {}, {"histograms": None}]),
)
def test_any_reply_reads_as_if_sample_by_sample(stored, style, extra_keys):
    results = {name: [series(name, *each) | extra_keys for each in own] for name, own in stored.items()}
    expected = Assembler()
    for name, result in results.items():
        for each in result:
            row = read_labels(each["metric"], per_container=False)
            for at, text in each["values"]:
                if text not in ('"', "1,2", "]}"):
                    add_value(expected.reading("n", row, at), METRICS[name], float(text))
    found, _ = read({name: reply(result, style) for name, result in results.items()})
    assert {key: (values, pods) for key, (values, _, pods) in essence(found).items()} == {
        key: (values, pods) for key, (values, _, pods) in essence(expected.readings()).items()
    }


def fleet(name):
    return [series(name, card, {1: "0", 2: "0"}) for card in range(100)]


def test_a_devices_labels_are_kept_once_for_all_its_names():
    tracks = Tracks()
    for name in NAMES:
        tracks.add(name, reply(fleet(name)))
    assert [track.names for track in tracks.by_node(lambda _: "n")["n"]] == [tuple(NAMES)] * 100


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (reply(fleet(POWER), warnings=["a store is down"]), "partial"),
        (reply(fleet(POWER), isPartial=True), "partial"),
        (reply(fleet(POWER))[:-500], "not a query result"),
        (reply(fleet(POWER)).replace(b'"GPU-50"', b"50"), "not a query result"),
        (reply([*fleet(POWER), series(POWER, 200, {1: 70}), *fleet(POWER)]), "not a query result"),
    ],
    ids=["warnings", "isPartial", "cut short", "a bad label", "a bad sample"],
)
def test_a_fault_anywhere_in_a_large_reply_spoils_it(body, cause):
    with pytest.raises(FetchError, match=cause):
        read({POWER: body})


SLOTS = [(name, card, at) for at in range(30, 150, 30) for card in range(2) for name in NAMES]
# A sample's value, and how many reads it is late by.
ARRIVALS = st.tuples(st.sampled_from(["0", "0", "0", "0", "40"]), st.sampled_from([0, 0, 0, 0, 1, 2, 9]))


@given(st.fixed_dictionaries(dict.fromkeys(SLOTS, ARRIVALS)))
def test_leaving_out_repeats_changes_no_verdict_however_late_samples_arrive(arrivals):
    told_all, told_new, tallies = Evidence(), Evidence(), {}
    for now in range(35, 200, 30):
        stored = {(name, card): {} for name, card, _ in SLOTS}
        for (name, card, at), (value, late) in arrivals.items():
            if now - 90 < at and at + 30 * late < now:
                stored[name, card][at] = str(70 + at / 100) if name == POWER else value
        replies = {name: reply([series(name, card, stored[name, card]) for card in range(2)]) for name in NAMES}
        new, tallies = read(replies, before=tallies)
        for evidence, readings in ((told_all, read(replies)[0]), (told_new, new)):
            evidence.record(Snapshot(readings, exhaustive=False), ["n"], Policy(), now)
        assert told_new.nodes == told_all.nodes


def test_work_that_is_stored_late_comes_with_the_rest_of_its_scrape():
    replies = {POWER: reply([series(POWER, 0, {30: "70", 60: "71", 90: "72"})])}
    _, tallies = read(replies)
    assert [r.at for r in read(replies, before=tallies)[0]] == [90]
    readings, _ = read(replies | {DECODER: reply([series(DECODER, 0, {60: "40"})])}, before=tallies)
    assert [(r.at, r.values) for r in readings] == [
        (60, {Signal.POWER: 71, Signal.DECODER: 40}),
        (90, {Signal.POWER: 72}),
    ]
