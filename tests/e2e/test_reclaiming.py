import json
import time
from contextlib import suppress

from bailiff import names
from bailiff.kube.client import ApiError
from bailiff.times import HOUR, MINUTE, format_instant, parse_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.kubelets import STARTS
from bailiffctl.sandbox.processes import wait_for

REPLICAS, SUSPEND = ("spec", "replicas"), ("spec", "suspend")


def test_the_story(each_source):
    world = each_source
    node, down = world.node(cards=4).name, world.node("b", cards=1, scenario="down").name
    world.pod("notebook", node=node)
    lab = world.workload("Deployment", "lab", node=node)
    train = world.workload("Job", "train", node=node, activity="busy")
    world.pod("patient", node=node, annotations={names.IDLE_TIMEOUT: "4h"})
    world.pod("unseen", node=down)
    world.running(None, 5)
    waiting = world.pod("waiting", activity="busy")
    wait_for(lambda: "Unschedulable" in str(world.field(waiting, "status")), "the scheduler to refuse")
    reaper = world.reaper()

    world.gone("notebook", "lab")
    world.running("waiting")
    assert world.field(lab, *REPLICAS) == 0
    for name in ("notebook", "lab"):
        world.event(name, "GPUReclaimed")
        *_, warning, reclaim = world.events(name)
        assert (warning["reason"], reclaim["reason"]) == ("GPUIdle", "GPUReclaimed")
        assert parse_instant(reclaim["firstTimestamp"]) - parse_instant(warning["firstTimestamp"]) >= 1
        assert ("cannot be undone" in warning["message"]) == (name == "notebook")
    assert world.verdict("unseen", "NoTelemetry")[0].since is None
    assert "4h, from the pod's annotation" in world.verdict("patient", "Idle")[1]
    assert (world.carried("train", "Idle", "Warned"), world.field(train, *SUSPEND)) == (None, False)
    assert "Ready" in [condition["type"] for condition in world.pods("patient")[0]["status"]["conditions"]]

    audits = [line for line in map(json.loads, reaper.log.read_text().splitlines()) if line["event"] == "audit"]
    assert sorted(line["workload"] for line in audits) == ["Deployment/lab", "Pod/notebook"]
    assert [values["utilization"] for pod in audits[0]["evidence"].values() for values in pod["readings"].values()] == [
        0
    ]
    world.counted("reclaims_total", 2, namespace=world.namespace)
    wait_for(lambda: [entry.get("outcome") for entry in world.stored()["reclaims"]] == ["freed"] * 2, "the follow-up")


def test_a_warning_is_withdrawn_by_work_by_more_time_and_by_the_emergency_stop(skipping):
    world = skipping
    world.node()
    items = {name: world.workload("Deployment", name) for name in ("works", "longer", "kept", "stopped")}
    world.running(None, 4)
    world.reaper()
    for name in items:
        world.skip_to(name, "Warned")
    world.set_activity("works", "busy")
    world.annotate(items["longer"], names.IDLE_TIMEOUT, "10h")
    world.annotate(items["kept"], names.KEEP_UNTIL, format_instant(world.now() + 8 * HOUR))
    assert "working again" in world.event("works", "GPUIdleWithdrawn")["message"]
    world.verdict("works", "Busy")
    for name in ("longer", "kept"):
        assert world.verdict(name, "Idle")[0].deadline > world.now() + 7 * HOUR
        assert "now has until" in world.event(name, "GPUIdleWithdrawn")["message"]
    world.policy(idle={"mode": "observe"})
    assert "only observes" in world.event("stopped", "GPUIdleWithdrawn")["message"]
    world.skip_to("stopped", "WouldReclaim")
    assert [world.field(item, *REPLICAS) for item in items.values()] == [1] * 4


def test_exemptions_profiles_and_the_old_settings(world):
    exempt = {"workloads": [f"{world.namespace}/glob-*"], "labels": {"keep": "yes"}, "gpuTypes": ["t4"]}
    profiles = [
        {"name": "jobs", "match": {"kinds": ["Job"]}, "idle": {"timeout": "5h"}},
        {"name": "watch", "match": {"labels": {"app": "watched"}}, "idle": {"mode": "observe"}},
    ]
    world.policy(exempt=exempt, profiles=profiles)
    node = world.node(cards=12).name
    world.workload("Deployment", "glob-1", node=node)
    world.workload("Deployment", "owner-label", node=node, metadata={"labels": {"keep": "yes"}})
    world.pod("pod-label", node=node, labels={"keep": "yes"})
    world.pod("model", node=world.node("t4", model="Tesla-T4").name)
    world.pod("old-model", node=world.node("k80", labels={"gpu": "k80"}).name)
    world.pod("important", node=node)
    world.pod("old-label", node=node, labels={"forbid": "anything"})
    world.workload("Job", "job", node=node)
    world.pod("watched", node=node)
    world.pod("plain", node=node, labels={"keep": "no"})
    world.reaper(env={"IMPORTANT_WORKLOADS": "important", "FORBID_DELETE_LABEL": "forbid", "IGNORED_GPU_TYPES": "K80"})

    world.gone("plain")
    keys = {"glob-1": "workloads", "important": "workloads", "model": "gpuTypes", "old-model": "gpuTypes"}
    for app, key in (keys | dict.fromkeys(["owner-label", "pod-label", "old-label"], "labels")).items():
        assert f"exempt.{key}" in world.verdict(app, "Exempt")[1]
    assert "Timeout 5h, from profile jobs" in world.verdict("job", "Idle")[1]
    world.verdict("watched", "WouldReclaim")
    world.policy(exempt={"namespaces": ["test-*"]})
    world.verdict("watched", "Exempt")
    assert len(world.running(None, 9)) == 9


def test_overrides_that_got_past_the_webhook_count_as_the_ceiling(world):
    world.policy(idle={"maxTimeout": "7h"}, exempt={"namespaces": [world.namespace]})
    world.node()
    world.pod("typo", annotations={names.IDLE_TIMEOUT: "4 hours"})
    world.pod("forever", annotations={names.IDLE_TIMEOUT: "never"})
    world.pod("far", annotations={names.KEEP_UNTIL: "2999-01-01T00:00:00Z"})
    world.pod("unstamped")
    world.pod("absurd", {"nvidia.com/gpu": "1e40"})
    world.pod("never-starts", annotations={STARTS: "false"})
    world.policy(idle={"maxTimeout": "7h"})
    reaper = world.reaper()
    world.gone("unstamped")
    for app in ("typo", "forever", "far"):
        assert 6.9 * 3600 < world.verdict(app, "Idle")[0].deadline - time.time() < 7.01 * 3600
    assert "It counts as 7h" in world.event("typo", "GPUOverrideUnreadable")["message"]
    world.event("never-starts", "GPUNeverStarted")

    first_seen = world.stored()["keepUntilSeen"]
    reaper.stop()
    world.reaper()
    world.sweeps(2)
    assert world.stored()["keepUntilSeen"] == first_seen != {}


def test_one_member_that_works_or_cannot_be_seen_protects_the_rest(each_source):
    world = each_source
    seen = world.node(cards=6).name
    down = world.node("b", cards=1, scenario="down").name
    world.workload("Job", "ranks", {"parallelism": 2}, node=seen)
    world.annotate(world.running("ranks", 2)[0], "sandbox.gpu-bailiff/activity", "hung")
    for name, node in (("x", seen), ("y", down)):
        world.pod(name, node=node, labels={"app": "half-seen"})
    world.running("half-seen", 2)
    world.workload("ReplicaSet", "half-seen", {"replicas": 2})  # it adopts them
    world.pod("control", node=seen)
    world.reaper()
    world.gone("control")
    for app in ("ranks", "half-seen"):
        world.verdict(app, "MemberActive")
        assert len(world.running(app, 2)) == 2
    world.event("ranks", "GPUSuspectedHang")


def test_contended_takes_only_what_a_waiting_pod_needs(skipping):
    world = skipping
    world.policy(idle={"reclaimWhen": "contended"})
    world.node(cards=2, labels={"zone": "a"})
    world.pod("older")
    world.pod("newer", activity="busy")
    world.reaper()
    world.skip_to("older", "Idle")
    world.set_activity("newer", "idle")
    assert "once a waiting pod needs" in world.skip_to("older", "NotContended")[1]
    world.skip_to("newer", "NotContended")
    for pod in (world.pod("elsewhere", nodeSelector={"zone": "b"}), world.pod("too-big", {"nvidia.com/gpu": 3})):
        wait_for(lambda pod=pod: "Unschedulable" in str(world.field(pod, "status")), "the scheduler to refuse")
    world.sweeps(3)
    assert len(world.running(None, 2)) == 2
    world.pod("wants-one", activity="busy")
    wait_for(lambda: len(world.events("older", "GPUIdle")) == 2, "the last call")
    reclaim = world.skip_to_reclaim("older", step=MINUTE)
    world.running("wants-one")
    world.sweeps(3)
    assert (world.pods("older"), len(world.running("newer"))) == ([], 1)
    last_call = world.events("older", "GPUIdle")[-1]
    assert "a waiting pod now needs its GPUs" in last_call["message"]
    assert reclaim["at"] >= parse_instant(last_call["firstTimestamp"]) + 2 * MINUTE
    assert len(world.events("newer", "GPUIdle")) == 1


def test_a_bad_policy_that_got_through_stops_reclaims_and_admission_goes_on(world):
    hooks = manifests.plain("ValidatingWebhookConfiguration", "gpu-bailiff") | {
        "apiVersion": "admissionregistration.k8s.io/v1"
    }
    condition = world.api.get(hooks)["webhooks"][3]["matchConditions"][0]["expression"]

    def match_policy(expression):
        edit = {"op": "replace", "path": "/webhooks/3/matchConditions/0/expression", "value": expression}
        world.api.patch(hooks, [edit], content_type="application/json-patch+json")

    def force(**idle):
        def stored():
            with suppress(ApiError):
                world.policy(idle=idle)
                return True

        match_policy("false")
        try:
            wait_for(stored, "the bad policy to get through")
        finally:
            match_policy(condition)

    def stamp(name):
        return world.pod(name)["metadata"]["annotations"][names.IDLE_TIMEOUT]

    world.node()
    reaper = world.reaper()
    force(timeout="soon")
    assert stamp("last-good") == "3s"
    force(timeout="2s", typo=1)
    assert stamp("known-keys") == "2s"
    world.counted("policy_valid", 0)
    events = ("kubectl", "get", "events", "-n", names.NAMESPACE, "--field-selector=reason=PolicyInvalid")
    wait_for(lambda: 'unknown key "typo"' in world.sandbox.plane.tool(*events).stdout, "the Event")

    reaper.stop()
    world.reaper()  # this one has never seen a good policy
    world.counted("workloads", 2, reason="PolicyUnreadable")
    world.sweeps(8)
    assert (len(world.pods()), world.events("known-keys", "GPUIdle")) == (2, [])
    world.policy()
    world.gone("last-good", "known-keys")
