"""Between the stages: what happened to a workload is what is told, and what was promised is what happens."""

import math
import re

import pytest

from bailiff import names
from bailiff.times import format_instant
from tests.support.controllers import disruption_budget, quota
from tests.support.rig import NOTIFY

POLICY = "idle: {mode: enforce, timeout: 10m}\n" + NOTIFY  # warns at minute 5.5, and reclaims at 11
LENDING = "idle: {mode: enforce, timeout: 10m, reclaimWhen: contended, restoreWhen: available}\n" + NOTIFY
MAIL = """contacts: {domains: [example.com], fallback: [ann@example.com]}
notify: [{format: email, urlKey: smtp, from: gpus@example.com, events: [reclaim]}]"""
GROUP = {"skypilot-cluster-name": "a"}


def notices(rig, event):
    """The bodies. One that comes again under its id is the same notice."""
    return list({notice.id: notice.body for notice in rig.notices if notice.body["event"] == event}.values())


def add_group(rig):
    return rig.add("a", labels=GROUP).add("b", labels=GROUP)


@pytest.mark.parametrize("mishap", ["lost answer", "killed"])
@pytest.mark.parametrize(
    ("add", "write", "gpus"),
    [
        (lambda rig: rig.add("a"), "a/eviction$", 1),
        (lambda rig: rig.add("a", kind="Deployment"), "PATCH .*/deployments/a$", 1),
        (add_group, "b/eviction$", 2),
    ],
    ids=["pod", "deployment", "group"],
)
def test_a_reclaim_that_lands_unanswered_is_told_once(new_rig, add, write, gpus, mishap):
    rig = add(new_rig(POLICY))
    rig.kill_at(write, landed=True) if mishap == "killed" else rig.lose_answer(write)
    assert rig.run(15).kill().run(3).reasons("a") == ["GPUIdle", "GPUReclaimed"]
    assert ([body["gpus"] for body in notices(rig, "reclaim")], notices(rig, "withdrawal")) == ([gpus], [])
    assert rig.outcomes() == ["freed"]


@pytest.mark.parametrize("status", [429, 403, 503])
def test_a_group_of_which_only_part_went_is_told_and_counted_as_that(new_rig, status):
    rig = add_group(new_rig(POLICY))
    rig.refuse("b/eviction$", status, "it would violate the pod's disruption budget", times=math.inf)
    assert (rig.run(14).evicted(), rig.reasons("a")) == (["a"], ["GPUIdle", "GPUReclaimed"])
    (notice,) = notices(rig, "reclaim")
    assert (notice["gpus"], [entry["gpus"] for entry in rig.state()["reclaims"]]) == (1, [1])
    assert "GPUReclaimed" not in rig.reasons("b")


def test_a_write_that_never_arrived_is_told_to_nobody(new_rig):
    rig = new_rig(POLICY).add("a")
    rig.refuse("a/eviction$", 0)
    assert (rig.run(14).outcomes(), rig.evicted(), notices(rig, "reclaim")) == (["failed"], [], [])
    assert "GPUReclaimed" not in rig.reasons("a")


@pytest.mark.parametrize(
    "request_",
    [
        "POST .*/other/events",
        "PATCH .*/other/pods/.*/status",
        "other/pods$",
        "PATCH .*/other/depl",
        "GET .*/other/depl",
    ],
)
def test_an_exception_with_one_workload_costs_the_others_nothing(new_rig, request_):
    rig = new_rig(POLICY).add("other/odd", kind="Deployment").run(2).add("p")
    rig.allows_exceptions = True
    hook = rig.on(request_, lambda _: [][0], times=1000)
    assert rig.run(13).events("p") == [("GPUIdle", 8), ("GPUReclaimed", 13.5)]
    assert (hook.times < 1000, rig.outcomes()[-1], len(notices(rig, "reclaim")) >= 1) == (True, "freed", True)


def lent(rig, name="lab", **options):
    """The only card goes from a Deployment to the pod `rival`."""
    rig.add(name, kind="Deployment", **options).add("rival", activity="busy")
    return rig.run_until(lambda: rig.pods("rival"), 20)


def test_a_loan_comes_back_and_says_so_once(new_rig):
    rig = lent(new_rig(LENDING, cards=1)).delete("rival").run(6)
    assert (len(rig.pods("lab")), rig.reasons("lab")[-2:]) == (1, ["GPUReclaimed", "GPURestored"])
    assert len(notices(rig, "restore")) == 1


def test_a_loan_with_thousands_of_tolerations_takes_no_room_from_another(new_rig):
    tolerations = [{"key": f"example.com/{n:04}-{'x' * 50}", "operator": "Exists"} for n in range(2000)]
    rig = new_rig(LENDING, cards=3)
    for name in ("other/large", "other/larger"):
        rig.add(name, kind="Deployment", tolerations=tolerations)
    rig.run(1).add("lab", kind="Deployment").add("rival", {"nvidia.com/gpu": 3}, activity="busy")
    rig.run_until(lambda: rig.pods("rival"), 20).kill().delete("rival").run(8)
    assert [len(rig.pods(name)) for name in ("lab", "other/large", "other/larger")] == [1, 1, 1]


def test_a_loan_is_promised_only_if_it_will_be_kept(new_rig):
    terms = [{"matchExpressions": [{"key": f"example.com/{n}", "operator": "DoesNotExist"}]} for n in range(2000)]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    for options in ({}, {"affinity": affinity}):
        rig = lent(new_rig(LENDING.replace(NOTIFY, MAIL), cards=1), **options).delete("rival").run(6)
        (mail,) = rig.inbox.mails
        assert ("starts again by itself" in mail.body) == bool(rig.pods("lab")) == (not options)


def test_a_pod_that_waits_for_a_volume_keeps_no_loan_down(new_rig):
    rig = new_rig(LENDING, cards=8).add("lab", kind="Deployment").add("rival", {"nvidia.com/gpu": 8}, activity="busy")
    rig.run_until(lambda: rig.pods("rival"), 20).delete("rival")
    rig.add("stuck", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}])
    assert len(rig.run(6).pods("lab")) == 1


def test_an_annotation_does_not_end_a_loan_and_a_change_of_its_spec_is_said_to(new_rig):
    rig = lent(new_rig(LENDING, cards=1)).annotate("lab", "example.com/note", "mine").delete("rival")
    assert len(rig.run(6).pods("lab")) == 1
    rig = lent(new_rig(LENDING, cards=1)).edit("lab", {"spec": {"minReadySeconds": 5}}).delete("rival")
    assert (rig.run(6).pods("lab"), rig.reasons("lab")[-1]) == ([], "GPULoanEnded")


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
def test_a_restore_that_a_quota_blocks_says_so(new_rig, kind):
    rig = new_rig(LENDING, cards=1).add("lab", kind=kind).add("rival", activity="busy")
    rig.run_until(lambda: rig.pods("rival"), 20).delete("rival").create(quota(0))
    assert (rig.run(6).pods("lab"), "GPURestored" in rig.reasons("lab")) == ([], False)
    assert ["quota" in text for text in rig.said("lab", "GPURestoreBlocked")] == [True]
    assert ["quota" in body["message"] for body in notices(rig, "restore")] == [True]


def test_a_restore_that_finds_no_free_gpu_says_so(new_rig):
    rig = new_rig(POLICY, cards=1).add("lab", kind="Deployment").add("rival", activity="busy")
    rig.run_until(lambda: not rig.pods("lab"), 20).run(1).ask_restore("lab").run(3)
    assert ["waits for a node with a free GPU" in text for text in rig.said("lab", "GPURestoreBlocked")] == [True]


def test_workloads_of_an_unknown_kind_count_one_by_one_towards_a_hold(new_rig):
    rig, pods = new_rig(cards=12), [f"computer-vision/p{n}" for n in range(12)]
    for n, pod in enumerate(pods):
        owner = {"apiVersion": "example.com/v1", "kind": "Thing", "name": f"t{n}", "uid": f"t{n}", "controller": True}
        rig.add(pod, activity="busy", metadata={"ownerReferences": [owner]})
    rig.run(25)
    for pod in pods:
        rig.set_activity(pod, "idle")
    assert len(set(rig.run(8).state()["hold"]["quiet"])) == 12


@pytest.mark.parametrize("closes", ["17:55", "18:50"])
def test_under_a_window_that_will_close_the_deadline_is_the_one_that_holds(new_rig, closes):
    profile = f"{{name: day, match: {{during: ['08:00-{closes}']}}, idle: {{timeout: 2h}}}}"
    rig = new_rig(f"{{idle: {{mode: enforce, timeout: 30m}}, profiles: [{profile}]}}").add("p")
    named = []
    while not rig.run(0.5).evicted():
        named += map(rig.minute_of, re.findall(r"deadline=(\S+Z)", rig.condition("p").get("message", "")))
    assert named and all(0 <= rig.minute - minute <= 1.5 for minute in named), (rig.minute, set(named))


@pytest.mark.parametrize("waits_from", [2, 8, 15])
def test_a_last_call_comes_whenever_the_need_began(new_rig, waits_from):
    rig = new_rig(LENDING, cards=1).add("p").run(waits_from).add("rival", activity="busy")
    rig.run_until(lambda: len(notices(rig, "warning")) == 2, 15)
    condition, promised = rig.condition("p"), rig.minute_of(notices(rig, "warning")[1]["deadline"])
    assert (condition["reason"], f"deadline={notices(rig, 'warning')[1]['deadline']}" in condition["message"]) == (
        "Warned",
        True,
    )
    _, (_, last_call), (event, reclaim) = rig.run(4).told("p")
    assert (event, last_call + 2 <= promised + 0.1, promised <= reclaim) == ("reclaim", True, True)


def ask_to_free(rig, name="p"):
    return rig.annotate(name, names.RELEASE_ASKED, format_instant(rig.now))


def assert_a_full_warning_comes_first(rig):
    since = rig.minute
    rig.run_until(rig.evicted, 70)
    last = dict(rig.events("p"))
    assert since <= last["GPUIdle"] <= last["GPUReclaimed"] - 15


def test_a_request_frees_it_at_once(new_rig):
    assert ask_to_free(new_rig().add("p").run(5)).run(1).reasons("p") == ["GPUReclaimed"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("stop", ["{idle: {mode: enforce}, safety: {paused: true}}", "idle: {mode: observe}"])
def test_a_request_that_was_withdrawn_does_not_come_true_later(new_rig, stop, restart):
    rig = new_rig().add("p", labels=GROUP)
    rig.create(disruption_budget(GROUP, 0))
    assert ask_to_free(rig.run(5)).run(2).condition("p")["reason"] == "DisruptionBudget"
    rig.set_policy(stop).run(1)
    (rig.stop().start() if restart else rig).set_policy("idle: {mode: enforce}").delete("pdb")
    assert_a_full_warning_comes_first(rig)


def test_a_request_made_while_no_reaper_ran_is_said_to_be_dropped(new_rig):
    rig = ask_to_free(new_rig().add("p").run(5).stop().run(1)).run(15).start()
    assert rig.run(1.1).reasons("p") == ["GPUReleaseDropped"]
    assert rig.kill().run(3).reasons("p") == ["GPUReleaseDropped"]
    assert_a_full_warning_comes_first(rig)
