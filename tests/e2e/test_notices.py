import asyncio
import json
import time
import zlib
from base64 import b64decode

import pytest
from aiohttp import web

from bailiff import names
from bailiff.times import MINUTE
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.api import path_of
from bailiffctl.sandbox.inbox import Inbox
from bailiffctl.sandbox.processes import wait_for
from reaper.tell import links
from tests.support import custom_kinds
from tests.support.servers import http_server
from tests.support.world import STATE

OUTBOX = manifests.plain("ConfigMap", names.NOTICES_CONFIGMAP, names.NAMESPACE)
MAIL = {"format": "email", "urlKey": "smtp", "from": "gpus@example.com"}
PEOPLE = {"contacts": {"domains": ["example.com"]}, "portal": {"url": "https://gpus.example.com"}}
KEY = "hush" * 8


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox


def stored(world):
    text = world.field(OUTBOX, "data", "outbox.json.zlib.base64")
    return zlib.decompress(b64decode(text)).decode() if text else ""


def as_person(world, user, manifest, method="POST"):
    path = path_of(manifest) if method == "PUT" else path_of(manifest).rpartition("/")[0]
    headers = {"Impersonate-User": user, "Impersonate-Group": "system:masters"}
    return world.api.http.request(method, path, json=manifest, headers=headers).raise_for_status().json()


def test_the_submitter_of_any_kind_is_found_and_doctor_lists_the_rest(world, inbox):
    def owner(item):
        return item["metadata"].get("annotations", {}).get(names.OWNER)

    custom_kinds.install(world.api)
    world.secret(smtp=inbox.url, **{"portal-key": KEY})
    world.policy(notify=[MAIL], timeZone="Asia/Tokyo", **PEOPLE)
    world.node()
    job = as_person(world, "oidc:ann@example.com", custom_kinds.custom(world, "pytorchjobs", "train"))
    world.pod("train", owner=job)
    template = manifests.workload("CronJob", world.manifest("nightly"), schedule="0 0 1 1 *", suspend=True)
    world.workload("Job", "nightly", owner=as_person(world, "bob", template))
    as_person(world, "system:serviceaccount:ci:robot", world.manifest("orphan", activity="busy"))

    # A change to an InferenceService's annotations restarts its model, so the stamp neither comes late nor goes.
    model, early = (custom_kinds.custom(world, "inferenceservices", name) for name in ("model", "early"))
    for manifest, creator, expected in ((model, "ann", "ann"), (early, "system:serviceaccount:ci:robot", None)):
        manifest["metadata"]["resourceVersion"] = as_person(world, creator, manifest)["metadata"]["resourceVersion"]
        assert owner(as_person(world, "bob", manifest, "PUT")) == expected
    assert owner(as_person(world, "ann", custom_kinds.custom(world, "jobs", "volcano"))) == "ann"

    reaper = world.reaper()
    for address, kind, name in (("ann@example.com", "PyTorchJob", "train"), ("bob@example.com", "Job", "nightly")):
        mail = inbox.wait_for(address, f"Your {kind} {name} was suspended")
        claim = links.claim_in(mail.link.rpartition("/")[2], KEY, time.time())
        assert (claim.kind, claim.name, " JST" in mail.body) == (kind, name, True)
    assert " JST" in world.event("train", "GPUReclaimed")["message"]
    assert not any(secret in reaper.log.read_text() + stored(world) for secret in ("/w/", KEY, inbox.url))

    (check,) = (c for c in json.loads(world.cli("doctor", "-o", "json").stdout)["checks"] if c["check"] == "contacts")
    assert (check["status"], check["items"]) == ("warn", [f"{world.namespace}/orphan"])

    inbox.refusals["gone@example.com"] = "550 no such user"
    good, gone, outside = (world.cli("notify-test", a) for a in ("cy@example.com", "gone@example.com", "a@example.org"))
    assert (good.returncode, gone.returncode, outside.returncode) == (0, 1, 2)
    assert inbox.to("cy@example.com")[0].subject.startswith("[Test] Idle GPUs")
    assert ("550 no such user" in gone.stdout, "outside contacts.domains" in outside.stderr) == (True, True)


def test_notices_outlive_the_leader_and_an_outage_and_none_comes_twice(skipping, inbox):
    def kinds(person):
        return ["reclaim" if " was " in mail.subject else "warning" for mail in inbox.to(f"{person}@example.com")]

    world = skipping
    world.secret(smtp=inbox.url)
    world.policy(idle={"requireNotice": True, "reclaimWhen": "contended"}, notify=[MAIL], **PEOPLE)
    world.node()
    inbox.refusals["late@example.com"] = "451 later"
    pods = {name: world.pod(name, annotations={names.NOTIFY: name}) for name in ("told", "late", "unsaid")}
    leader = world.reaper()
    world.skip_to("told", "NotContended")
    world.skip_to("unsaid", "NotContended")
    world.verdict("late", "NotTold")
    assert "451 later" in world.event("late", "GPUNotTold")["message"]
    world.noted()
    world.kill(leader)

    # As if the leader had recorded and made one more reclaim, and died before it could say so.
    uid = pods["unsaid"]["metadata"]["uid"]
    reclaim = {"at": world.now(), "namespace": world.namespace, "kind": "Pod", "name": "unsaid", "uid": uid}
    reclaim |= {"verb": "evict", "gpus": 1, "freeBy": world.now() + 60, "pod": uid}
    world.api.patch(STATE, {"data": {"state.json": json.dumps(world.stored() | {"reclaims": [reclaim]})}})
    world.api.delete(pods["unsaid"])
    inbox.refusals.clear()
    world.reaper()
    world.skip_to("late", "NotContended")
    inbox.wait_for("unsaid@example.com", "was evicted")
    assert [kinds(person) for person in pods] == [["warning"], ["warning"], ["warning", "reclaim"]]
    assert world.verdicts("told")[0][0].reason == "NotContended"


def test_a_receiver_that_recovers_gets_only_what_is_true_and_no_sooner_than_it_asked(skipping):
    world = skipping
    received, asked_at = {"/hangs": [], "/throttles": [], "/links": []}, []
    pause = 3000  # longer than the notice period

    async def receiver(request):
        notice = await request.json()
        if request.path == "/hangs" and notice["event"] == "warning":
            await asyncio.sleep(5)
            return web.Response(status=503)
        if request.path == "/throttles" and not asked_at:
            asked_at.append(world.now())
            return web.Response(status=429, headers={"Retry-After": str(pause)})
        received[request.path].append(notice | {"at": world.now()})
        return web.Response()

    world.policy(idle={"timeout": "2s"})
    world.node()
    world.pod("before")
    world.reaper()
    world.freed("before")
    assert world.api.get(OUTBOX) is None
    with http_server(world.sandbox, receiver) as address:
        world.secret(**{path[1:]: f"http://{address}{path}" for path in received}, **{"portal-key": KEY})
        notify = [{"urlKey": path[1:], "links": path == "/links"} for path in received]
        world.policy(idle={"timeout": "1h", "warnBefore": "30m"}, notify=notify, **PEOPLE)
        world.workload("Deployment", "lab")
        world.skip_to("lab", "Warned", step=10 * MINUTE)
        wait_for(lambda: received["/links"] and asked_at, "the warning to be sent")
        world.skip_to_reclaim("lab", step=10 * MINUTE)
        world.skip_until(lambda: received["/throttles"], "the pause to end", step=10 * MINUTE)
        wait_for(lambda: all(got and got[-1]["event"] == "reclaim" for got in received.values()), "the reclaim notices")

    assert {path: [(notice["event"], "link" in notice) for notice in got] for path, got in received.items()} == {
        "/hangs": [("reclaim", False)],
        "/throttles": [("reclaim", False)],
        "/links": [("warning", True), ("reclaim", True)],
    }
    assert received["/throttles"][0]["at"] >= asked_at[0] + pause
