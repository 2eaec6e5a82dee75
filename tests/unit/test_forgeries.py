"""Whatever a tenant can write may be false or malformed, our own annotations included."""

import json

import pytest

from bailiff import names
from bailiff.times import format_instant
from reaper.act.restore import NotRestorable, restore
from reaper.model.kinds import known_kinds
from tests.support.controllers import kueue_workload, scaled_object
from tests.support.memory_api import path_of

POLICY = "idle: {mode: enforce, timeout: 10m}"
LENDING = "idle: {mode: enforce, timeout: 10m, reclaimWhen: contended, restoreWhen: available}"
GROUP, OTHER_GROUP = {"skypilot-cluster-name": "a"}, {"scheduling.x-k8s.io/pod-group": "b"}
ANN, EVE = {names.OWNER: "ann"}, {names.OWNER: "eve"}


def edit_record(rig, changes):
    record = json.loads(rig.get("lab")["metadata"]["annotations"][names.RECLAIMED])
    return rig.annotate("lab", names.RECLAIMED, json.dumps(record | changes))


@pytest.mark.parametrize("changes", [{"field": []}, {"field": "spec"}, {"version": 2}, {"keda": []}])
def test_a_broken_record_is_reported_and_stops_no_sweep(new_rig, changes):
    rig = new_rig(POLICY).add("lab", kind="Deployment").run(12).add("p")
    edit_record(rig, changes).edit("lab", {"spec": {"replicas": 1}}).run(2).kill().run(14)
    assert (rig.evicted(), len(rig.pods("lab")), rig.outcomes()[0]) == (["p"], 1, "restored")
    assert "GPURecordUnreadable" in rig.reasons("lab")


def test_an_unreadable_keep_until_keeps_also_where_there_is_no_ceiling(new_rig):
    rig = new_rig("idle: {mode: enforce, timeout: 10m, maxTimeout: never}")
    rig.add("kept", annotations={names.KEEP_UNTIL: "tomorrow"}).add("p").run(20)
    assert (rig.evicted(), rig.reasons("kept")) == (["p"], ["GPUOverrideUnreadable"])


@pytest.mark.parametrize("way", ["link", "loan", "admin"])
@pytest.mark.parametrize(
    "changes",
    [
        {"keda": {"name": "theirs", "before": "40"}},
        {"kueue": {"name": "theirs", "apiVersion": "kueue.x-k8s.io/v1beta2"}},
    ],
    ids=["keda", "kueue"],
)
def test_a_record_that_names_what_is_somebody_elses_restores_nothing(new_rig, changes, way):
    rig = new_rig(LENDING, cards=1).add("lab", kind="Deployment").add("theirs", {}, kind="Job")
    theirs = [rig.create(scaled_object("theirs", "0")), rig.create(kueue_workload(rig.get("theirs"), active=False))]
    edit_record(rig.add("rival", activity="busy").run_until(lambda: rig.pods("rival"), 20), changes)
    if way == "admin":
        with pytest.raises(NotRestorable, match="not its own"):
            rig.call(restore(rig.kube, known_kinds()["apps", "Deployment"], rig.path("lab")))
    else:
        (rig.ask_restore("lab") if way == "link" else rig.delete("rival")).run(6)
    assert [rig.api.get(path_of(each)) for each in theirs] == theirs
    assert (rig.pods("lab"), "GPURestored" in rig.reasons("lab")) == ([], False)


def test_nobody_waives_the_notice_of_a_colleagues_pods(new_rig):
    rig = new_rig("idle: {mode: enforce, startupGrace: 0s}")
    rig.add("hers", labels=GROUP, annotations=ANN).add("head", {}, labels=GROUP).run(5)
    ahead = {names.RELEASE_ASKED: format_instant(rig.now + 15)}
    rig.add("stranger", labels=GROUP, annotations=EVE | ahead, just_started=True).run(3)
    assert rig.annotate("stranger", names.RELEASE_ASKED, format_instant(rig.now)).run(10).evicted() == []


def test_nobody_pulls_a_colleagues_pod_without_gpus_into_an_eviction(new_rig):
    rig = (
        new_rig(POLICY).add("hers", {}, labels=GROUP).add("stranger", labels=GROUP, annotations=EVE, just_started=True)
    )
    assert rig.run(30).evicted() == ["stranger"]


def test_a_submitter_can_free_their_own_group(new_rig):
    rig = new_rig().add("hers", labels=GROUP, annotations=ANN).add("head", {}, labels=GROUP).run(5)
    assert rig.annotate("hers", names.RELEASE_ASKED, format_instant(rig.now)).run(1).evicted() == ["hers", "head"]


def test_a_pod_in_two_groups_stays_while_either_works(new_rig):
    rig = new_rig(POLICY).add("idle", labels=GROUP).add("works", labels=OTHER_GROUP, activity="busy")
    rig.add("both", {}, labels=GROUP | OTHER_GROUP)
    assert "both" not in rig.run(20).evicted()
    assert sorted(rig.set_activity("works", "idle").run(13).evicted()) == ["both", "idle", "works"]


def test_a_forged_record_does_not_make_a_reclaim_that_never_arrived_count(new_rig):
    rig = new_rig(POLICY).add("lab", kind="Deployment").add("theirs", {}, kind="Job")
    rig.create(kueue_workload(rig.get("theirs"), active=False))
    record = {"version": 1, "at": format_instant(rig.now), "why": "", "field": ["spec", "replicas"], "value": 0}
    record["kueue"] = {"name": "theirs", "apiVersion": "kueue.x-k8s.io/v1beta2"}
    rig.annotate("lab", names.RECLAIMED, json.dumps(record)).refuse("PATCH .*/deployments/lab$", 503)
    assert (len(rig.run(13).pods("lab")), "GPUReclaimed" in rig.reasons("lab"), rig.outcomes()) == (
        1,
        False,
        ["failed"],
    )


def test_a_forged_record_does_not_hide_that_it_is_back(new_rig):
    rig = new_rig(POLICY).add("lab", kind="Deployment").add("theirs", {}, kind="Job").run(11)
    rig.create(kueue_workload(rig.get("theirs"), active=False))
    edit_record(rig, {"kueue": {"name": "theirs", "apiVersion": "kueue.x-k8s.io/v1beta2"}})
    assert rig.edit("lab", {"spec": {"replicas": 1}}).run(30).outcomes() == ["restored", "freed"]


@pytest.mark.parametrize("changes", [{"value": 1}, {"field": ["kind"], "value": "Deployment"}])
def test_nor_does_one_that_names_another_value_or_field(new_rig, changes):
    rig = edit_record(new_rig(POLICY).add("lab", kind="Deployment").run(11), changes)
    assert rig.edit("lab", {"spec": {"replicas": 1}}).run(30).outcomes() == ["restored", "freed"]
