"""The reaper's own restores, and reclaims that their owner asks for."""

import json
import time

from bailiff import names
from bailiff.times import format_instant, parse_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.processes import wait_for
from reaper.store.requests import RestoreRequest

REPLICAS = ("spec", "replicas")
RECORD = ("metadata", "annotations", names.RECLAIMED)


def refused(world, pod):
    wait_for(lambda: "Unschedulable" in str(world.field(pod, "status")), "the scheduler to refuse")
    return pod


def test_a_loan_goes_only_for_a_pod_that_would_fit_and_comes_back_by_itself(world):
    world.policy(idle={"reclaimWhen": "contended", "restoreWhen": "available"}, telemetry={"maxGap": "4s"})
    world.node(cards=3)
    world.pod("hog", {"cpu": 60})
    server, edited = world.workload("Deployment", "server", {"replicas": 2}), world.workload("Deployment", "edited")
    world.running(None, 4)
    refused(world, world.pod("too-hungry", {"nvidia.com/gpu": 1, "cpu": 8}))
    reaper = world.reaper()
    for app in ("server", "edited"):
        world.verdict(app, "NotContended")
    world.sweeps(4)
    assert "reclaims" not in world.stored()
    world.api.delete(world.pods("too-hungry")[0])

    borrower = world.pod("borrower", {"nvidia.com/gpu": 3, "cpu": 2}, activity="busy")
    world.running("borrower")
    world.api.patch(edited, {"spec": {"minReadySeconds": 5}})
    following = refused(world, world.pod("next", {"nvidia.com/gpu": 2}, activity="busy"))
    reaper.stop()
    world.reaper()
    world.api.delete(borrower)
    world.running("next")
    wait_for(lambda: [loan["name"] for loan in world.stored()["loans"]] == ["server"], "the edited one's loan to end")
    assert [world.field(item, *REPLICAS) for item in (server, edited)] == [0, 0]

    freed = time.time()
    world.api.delete(following)
    world.running("server", 2)
    restored = world.event("server", "GPURestored")
    assert "free again" in restored["message"]
    assert parse_instant(restored["firstTimestamp"]) >= int(freed) + 4
    assert (world.field(server, *RECORD), world.field(edited, *REPLICAS)) == (None, 0)


def test_free_it_now_waives_only_the_idleness_that_it_was_about_and_a_request_undoes_only_its_reclaim(world):
    world.policy(idle={"timeout": "1h", "warnBefore": "15m"}, telemetry={"maxGap": "5m"})
    world.node()
    lab, busy = (
        world.workload("Deployment", "lab", {"replicas": 2}),
        world.workload("Deployment", "busy", activity="busy"),
    )
    world.running(None, 3)
    world.reaper()
    world.counted("workloads", 1, reason="Idle")
    world.sweeps(4)  # the annotation has whole seconds, and must be later than the start of the idleness
    for item in (lab, busy):
        world.annotate(item, names.RELEASE_ASKED, format_instant(time.time()))
    world.gone("lab")
    world.set_activity("busy", "idle")

    def ask(reclaimed_at):
        meta = lab["metadata"]
        request = RestoreRequest(
            1, time.time(), "apps/v1", "Deployment", world.namespace, "lab", meta["uid"], reclaimed_at
        )
        world.api.patch(requests, {"data": {meta["uid"]: request.encode()}})

    requests = world.create(manifests.plain("ConfigMap", names.REQUESTS_CONFIGMAP, names.NAMESPACE, data={"x": "{"}))
    at = parse_instant(json.loads(world.field(lab, *RECORD))["at"])
    ask(at - 60)
    world.sweeps(4)
    assert world.field(lab, *REPLICAS) == 0
    ask(at)
    world.running("lab", 2)
    world.counted("workloads", 2, reason="Idle")
    world.sweeps(4)
    assert [(entry["name"], entry["outcome"]) for entry in world.stored()["reclaims"]] == [("lab", "restored")]
