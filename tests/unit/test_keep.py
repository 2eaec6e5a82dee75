"""What a person asks, against the real reaper."""

import asyncio
import itertools
import json
import time
from contextlib import suppress

import msgspec
import pytest

from bailiff import names
from bailiff.kube.client import ApiError
from bailiff.policy.parse import parse_policy
from bailiff.times import HOUR, format_instant
from bailiffctl.explain.workloads import Explainer
from bailiffctl.output import local_time
from bailiffctl.sandbox import manifests
from bailiffctl.status.scope import read_report
from bailiffctl.subjects import find_subject
from reaper.client.free import NotFreeable, free
from reaper.client.keep import NotExtendable, keep
from reaper.client.read import identity_of, link_to, view_of
from reaper.client.view import Stage
from reaper.model.servers import USER
from tests.support.controllers import owned_by
from tests.support.memory_clients import MemoryKube

POLICY = """
idle: {mode: enforce, timeout: 4m, warnBefore: 1m}
profiles: [{name: ending, match: {labels: {end: "yes"}}, idle: {action: fail}}]
jupyterhub: [{namespace: ml, url: "http://127.0.0.1/hub/api", tokenKey: hook}]
"""
SKY = {"skypilot-cluster-name": "sky"}


def custom(api_version, kind, name, **fields):
    return manifests.plain(kind, name, "ml", **fields) | {"apiVersion": api_version}


def queued_job(rig):
    job = rig.add("w", kind="Job").get("w")
    entry = custom("kueue.x-k8s.io/v1beta2", "Workload", "entry", spec={"active": True})
    entry["metadata"] |= {
        "labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]},
        "ownerReferences": [owned_by(job)],
    }
    rig.create(entry)


def inference_service(rig):
    """Annotating it would restart it, so its pods carry a keep."""
    service = rig.create(custom("serving.kserve.io/v1beta1", "InferenceService", "w", spec={}))
    deployment = manifests.workload("Deployment", manifests.pod("ml", "w", manifests.ONE_GPU))
    deployment["metadata"] |= {"name": "predictor", "ownerReferences": [owned_by(service)]}
    rig.loop.wall_offset -= HOUR  # past its grace for starting
    rig.create(deployment)
    rig.loop.wall_offset += HOUR

    def operate(at, _, new):
        if at.plural == "inferenceservices" and "serving.kserve.io/stop" in new["metadata"].get("annotations", {}):
            rig.loop.call_later(0.1, rig.edit, "predictor", {"spec": {"replicas": 0}})

    rig.api.listeners.append(operate)


def hub_server(rig):
    rig.add("w", labels={"component": "singleuser-server"}, annotations={USER: "dana"})
    started, serve = rig.get("w")["metadata"]["creationTimestamp"], rig._serve
    user = {"name": "dana", "servers": {"": {"started": started, "state": {"pod_name": "w"}}}}

    def with_hub(request, headers):
        if "/hub/api" not in request.path:
            return serve(request, headers)
        if request.method == "DELETE":
            rig.loop.call_later(1, rig.api.delete, rig.path("w"))
            return 202, b""
        return 200, json.dumps({"items": [user], "_pagination": {}} if "?" in request.path else user).encode()

    rig._serve = with_hub


def group(rig):
    for name in ("w", "x", "y"):
        rig.add(name, labels=SKY | {"app": "w"}, terminationGracePeriodSeconds=0)


WORKLOADS = {
    "pod": lambda rig: rig.add("w"),
    "deployment": lambda rig: rig.add("w", kind="Deployment"),
    "job that is ended": lambda rig: rig.add("w", kind="Job", labels={"end": "yes"}),
    "queued job": queued_job,
    "inference service": inference_service,
    "hub server": hub_server,
    "group": group,
}


def identity(rig, name="w"):
    return identity_of(link_to(None, rig.get(name)))


def view(rig, asked):
    return rig.call(view_of(rig.kube, asked, parse_policy(POLICY), rig.now))


async def in_one_namespace(request, landed):
    if f"/namespaces/{names.NAMESPACE}/" in request.path:
        raise ApiError(403, "forbidden")


@pytest.mark.parametrize(
    ("workload", "is_admin"), [*((each, False) for each in WORKLOADS), ("hub server", True), ("group", True)]
)
def test_a_keep_that_races_with_the_gate_is_either_kept_or_refused(new_rig, workload, is_admin):
    """The keep has read, or has yet to read, when the gate makes each of its last requests."""

    def race(step, has_read):
        WORKLOADS[workload](rig := new_rig(POLICY))
        asked, pods = identity(rig, "y" if workload == "group" else "w"), len(rig.pods("w"))
        turn, steps = asyncio.Event(), itertools.count()

        async def wait_for_turn(request, landed):
            if not is_admin:
                await in_one_namespace(request, landed)
            if request.method == "PATCH" or not has_read:
                await turn.wait()

        async def give_way(request):
            if request.method != "GET" or "/ml/" in request.path:
                if next(steps) == step:
                    turn.set()
                await asyncio.sleep(0.2)

        async def ask():
            kube, policy = MemoryKube(rig.api, "kubectl", wait_for_turn), parse_policy(POLICY) if is_admin else None
            try:
                return bool(await keep(kube, asked, time.time() + HOUR, policy))
            except NotExtendable:
                return False

        rig.run_until(lambda: view(rig, asked).stage is Stage.WARNED and view(rig, asked).deadline < rig.now + 30, 9)
        rig.call(asyncio.sleep(max(0, view(rig, asked).deadline - rig.now)))
        rig.on(r"\?dryRun|/hub/api/users/dana$", lambda _: rig.on("^(?!.*/leases)", give_way, times=99))
        rig.loop.call_later(90, turn.set)
        said_kept = rig.call(ask())
        return said_kept, len(rig.run(1).pods("w")) == pods

    outcomes = [race(step, has_read=has_read) for step in range(1, 7) for has_read in (True, False)]
    assert (True, False) not in outcomes
    assert (False, False) in outcomes
    assert (True, True) in outcomes or workload == "inference service"  # no keep stops its first write


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_keep_cancels_a_request_to_free_it(new_rig, workload):
    policy = POLICY.replace("timeout: 4m", "timeout: 8h")
    WORKLOADS[workload](rig := new_rig(policy))
    asked, pods = identity(rig), len(rig.run(10).pods("w"))
    rig.call(free(rig.kube, asked, parse_policy(policy)))
    for pod in rig.pods("w"):
        rig.annotate(pod["metadata"]["name"], names.RELEASE_ASKED, format_instant(rig.now))
    assert view(rig, asked).request.pending
    rig.call(keep(rig.kube, asked, rig.now + 60, parse_policy(policy)))
    assert view(rig, asked).carriers(names.RELEASE_ASKED) == []
    for link in view(rig.run(2), asked).carriers(names.KEEP_UNTIL):
        rig.annotate(link.item.metadata.name, names.KEEP_UNTIL, None)
    assert len(rig.run(5).pods("w")) == pods


def test_a_keep_beyond_the_ceiling_is_replaced_so_that_the_new_one_counts(new_rig):
    rig = new_rig(POLICY).add("w").annotate("w", names.KEEP_UNTIL, "9999-01-01T00:00:00Z").run(10)
    _, until = rig.call(keep(rig.kube, identity(rig), rig.now + 24 * HOUR, parse_policy(POLICY)))
    assert until == rig.now + 24 * HOUR
    assert view(rig, identity(rig)).kept_until == until // 1


@pytest.mark.parametrize("finishes", [True, False])
def test_a_group_is_found_though_the_pod_that_names_it_has_left(new_rig, finishes):
    group(rig := new_rig(POLICY))
    by_pod = identity(rig)
    by_group = view(rig.run(3.5), by_pod).identity
    rig.edit("w", {"status": {"phase": "Succeeded"}}) if finishes else rig.delete("w")
    for asked in (by_group, by_pod) if finishes else (by_group,):
        assert [each.pod.metadata.name for each in view(rig, asked).holders] == ["x", "y"]
    rig.call(keep(rig.kube, by_group, rig.now + HOUR, parse_policy(POLICY)))
    assert len(rig.run(20).pods("w")) == 2


def test_explain_does_not_call_a_pod_with_no_verdict_active(new_rig):
    rig = new_rig(POLICY).add("w")
    (found,) = rig.call(rig.call(Explainer.of(rig.kube, "ml", None)).everything())
    assert (found.pods[0].verdict, "not judged yet" in found.pods[0].message) == ("Unjudged", True)


RECORD = {"version": 1, "at": "2030-01-01T00:00:00Z", "why": "", "field": ["spec", "replicas"], "value": 1}
TEXTS = [
    *("", "\x00\x1b[2J", "9" * 5000, "nan", "1e999", "[" * 5000, "null", "never"),
    *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59", "1970-01-01T00:00:00Z"),
    *(json.dumps(RECORD | change) for change in ({"field": []}, {"at": "then"}, {"at": "0001-01-01T00:00:00Z"}, {})),
    json.dumps(RECORD | {"kueue": {"name": "../?", "apiVersion": ""}, "keda": {"name": ""}}),
]
KEYS = [value for value in vars(names).values() if str(value).startswith("gpu-bailiff/")]
KEYS += [USER, "gpu-fraction", "gpu-memory", "pod.alpha/DeviceInformation", "skypilot-cluster-name"]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_any_text_in_an_annotation_breaks_no_command(new_rig, text):
    rig = new_rig(POLICY).add("w", kind="Deployment").add("p").run(2).stop()
    for name, key in itertools.product(("w", "p", rig.pods("w")[0]["metadata"]["name"]), KEYS):
        rig.annotate(name, key, text)

    async def commands(policy):
        until = rig.now + HOUR
        report, explainer = await read_report(rig.kube), await Explainer.of(rig.kube, "ml", policy)
        assert len(report.workloads) == len(await explainer.everything()) == 2
        for target in ("deployment/w", "p"):
            subject = await find_subject(rig.kube, target, "ml", policy)
            assert msgspec.json.encode(await explainer.explain(subject))
            with suppress(NotFreeable):
                await free(rig.kube, subject.identity, policy)
            with suppress(NotExtendable):
                assert (await keep(rig.kube, subject.identity, until, policy)).until >= until

    assert local_time(text) or not text
    for policy in (parse_policy(POLICY), None):
        rig.call(commands(policy))
