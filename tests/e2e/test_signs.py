"""Work that the GPU does not show, pods that belong together, and warnings that must still stand."""

import json
import time

from bailiff import names
from bailiff.times import format_instant, parse_instant
from bailiffctl.sandbox.cpu import CPU
from bailiffctl.sandbox.processes import wait_for
from reaper.observe.signs.kubeflow import LAST_ACTIVITY, LAST_CHECK
from tests.support import custom_kinds
from tests.support.custom_kinds import custom

SUSPEND, REPLICAS = ("spec", "suspend"), ("spec", "replicas")
SKY, KUEUE = "skypilot-cluster-name", "kueue.x-k8s.io/pod-group-name"


def doctor(world, check):
    checks = json.loads(world.cli("doctor", "-o", "json").stdout)["checks"]
    return " ".join(result["message"] for result in checks if result["check"] == check)


def reclaimed_at(world, name):
    return wait_for(lambda: [r["at"] for r in world.stored().get("reclaims", []) if r["name"] == name], name)[0]


def test_signs_of_life_and_busy_members_protect_and_what_is_wholly_idle_goes(each_source):
    world = each_source
    custom_kinds.install(world.api)
    profiles = [
        {"name": "serving", "match": {"labels": {"app": "spins"}}, "idle": {"cpuCores": None}},
        {"name": "bounded", "match": {"labels": {"app": "bounded"}}, "idle": {"hardTimeout": "9s"}},
    ]
    world.policy(profiles=profiles)
    world.node(cards=16)
    prepare = world.workload("Job", "prepare", annotations={CPU: "4"})
    for name in ("spins", "bounded"):
        world.pod(name, annotations={CPU: "1"})
    world.pod("unseen", annotations={CPU: "unseen"})
    world.pod("quiet", annotations={CPU: "0.2"})  # twice that, were the pod's own row added, is above the threshold
    ray = world.create(custom(world, "rayclusters", "ray", suspend=False))
    world.pod("ray-head", {}, owner=ray, annotations={CPU: "2"})
    world.pod("ray-worker", owner=ray)
    for name, checked in (("typing", time.time()), ("unchecked", 1e9)):
        active = {LAST_ACTIVITY: format_instant(checked + 600), LAST_CHECK: format_instant(checked)}
        world.workload("StatefulSet", name, owner=world.create(custom(world, "notebooks", name, annotations=active)))
    world.pod("sky-head", activity="busy", labels={SKY: "a"})
    world.pod("sky-worker", labels={SKY: "a"})
    world.pod("rank-0", activity="busy", annotations={KUEUE: "b"})
    world.pod("rank-1", annotations={KUEUE: "b"})
    world.pod("idle-0", labels={SKY: "c"})
    world.pod("idle-1", labels={SKY: "c"})
    world.pod("idle-head", {}, labels={SKY: "c"})
    world.running(None, 16)
    cpu, started = world.cpu(), time.time()
    world.reaper()

    world.gone("spins", "quiet", "idle-0", "idle-1", "idle-head", "bounded")
    assert reclaimed_at(world, "bounded") >= started + 9
    assert sorted((r["name"], r["gpus"]) for r in world.stored()["reclaims"]) == [
        ("bounded", 1),
        ("idle-0", 2),
        ("quiet", 1),
        ("spins", 1),
    ]
    assert "This group of pods will be evicted" in world.event("idle-1", "GPUIdle")["message"]
    for app, words in (("prepare", "CPU cores"), ("ray-worker", "pod ray-head used"), ("typing", "Kubeflow saw")):
        assert words in world.verdict(app, "Active")[1]
    assert "no fresh CPU use of pod unseen" in world.verdict("unseen", "ActivityUnknown")[1]
    assert "stopped checking" in world.verdict("unchecked", "ActivityUnknown")[1]
    for app in ("sky-worker", "rank-1"):
        world.verdict(app, "MemberActive")
    assert [world.field(item, *SUSPEND) for item in (prepare, ray)] == [False, False]
    assert "counts as a sign of life" in doctor(world, "signs")

    cpu.scenario = "down"
    world.annotate(world.pods("prepare")[0], CPU, "0")
    world.verdict("prepare", "ActivityUnknown")
    cpu.scenario, recovered = "", time.time()
    world.until(prepare, SUSPEND, True)
    assert reclaimed_at(world, "prepare") >= recovered + 2  # the timeout, less the sweep that was under way


def test_a_finished_member_counts_across_a_restart_and_no_stale_warning_is_acted_on(each_source):
    world = each_source
    timing = {"timeout": "8s", "warnBefore": "3s"}
    pilot = [{"name": "pilot", "idle": {"mode": "enforce"}}]
    world.policy(idle=timing | {"mode": "observe"}, profiles=pilot, safety={"maxReclaimsPerHour": 0})
    world.node()
    world.workload("Job", "pair", {"parallelism": 2, "completions": 2})
    worker = world.annotate(world.running("pair", 2)[0], "sandbox.gpu-bailiff/activity", "busy")
    lab = world.workload("Deployment", "lab")
    world.pod("patient", annotations={names.IDLE_TIMEOUT: "20s"})
    reaper = world.reaper()

    world.verdict("lab", "ReclaimBudget")
    assert "it has expired" in world.event("lab", "GPUIdleWithdrawn")["message"]
    world.verdict("patient", "Warned")
    world.policy(idle=timing | {"mode": "observe"}, profiles=pilot, safety={"paused": True})
    assert "safety.paused" in world.event("patient", "GPUIdleWithdrawn")["message"]
    world.verdict("lab", "Paused")
    assert len(world.events("lab", "GPUIdle")) == 1  # while it was held, nobody was warned again
    assert "is not there, so it is ignored" in doctor(world, "signs")
    assert "paused" in doctor(world, "holds")

    finished = time.time()
    world.api.patch(worker, {"status": {"phase": "Succeeded"}}, "status")
    wait_for(lambda: any(v and v[0].workload_since for v in world.verdicts("pair")), "the member's end to be noted")
    reaper.stop()
    resumed = time.time()
    world.policy(idle=timing)
    world.reaper()
    assert reclaimed_at(world, "pair") >= finished + 8
    world.until(lab, REPLICAS, 0)
    second = parse_instant(world.events("lab", "GPUIdle")[1]["firstTimestamp"])
    assert reclaimed_at(world, "lab") >= max(resumed, second) + 3
