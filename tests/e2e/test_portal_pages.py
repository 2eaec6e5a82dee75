"""Every state of the portal's page in Chromium, at a phone's width. Screenshots go to build/portal/."""

import json
import time

import pytest

from bailiff import names
from bailiff.times import DAY, format_instant, parse_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.inbox import Inbox
from bailiffctl.sandbox.processes import wait_for
from tests.support import ROOT
from tests.support.browser import browse
from tests.support.portal import PATIENT, REQUESTS, Link, portal_for, portal_process

pytestmark = pytest.mark.browser
WIDTH = 360
ADDRESS = "ann@example.com"
ANN, RING = {names.NOTIFY: ADDRESS}, {"scheduling.x-k8s.io/pod-group": "ring"}
EVENTS = ["warning", "withdrawal", "reclaim", "restore"]


class Phone:
    def __init__(self, page, album):
        self.page, self._album, self._shots = page, album, 0
        page.call("Emulation.setDeviceMetricsOverride", width=WIDTH, height=800, deviceScaleFactor=1, mobile=True)
        page.call("Emulation.setScriptExecutionDisabled", value=True)
        (ROOT / "build").mkdir(exist_ok=True)

    def open(self, link, words):
        self.page.call("Page.navigate", url=link.url)
        self.sees(words)

    def tap(self, selector):
        box = self.page.value(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
        assert box["height"] >= 44, "too small for a finger"
        for kind in ("mousePressed", "mouseReleased"):
            at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
            self.page.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)

    def back_to(self, query):
        entries = self.page.call("Page.getNavigationHistory")["entries"]
        self.page.call("Page.navigateToHistoryEntry", entryId=[e["id"] for e in entries if query in e["url"]][-1])

    def sees(self, words):
        page = self.page
        try:
            wait_for(lambda: words in page.text("body") and page.value("document.readyState") == "complete", words)
        finally:
            self._shots += 1
            page.screenshot(ROOT / f"build/portal/{self._album}-{self._shots:02}.png")
        assert page.value("document.documentElement.scrollWidth") == WIDTH
        assert page.value("getComputedStyle(document.querySelector('main')).display") == "grid", "the style is blocked"
        assert page.value("document.referrer") == ""
        return page.text("body")


def test_every_state_fits_a_phone_and_every_button_works_without_scripts(world, tmp_path):
    world.policy(idle=PATIENT, timeZone="Europe/Berlin")
    world.node(cards=16)
    with (
        portal_process(world.sandbox) as service,
        portal_for(world, service) as portal,
        browse("about:blank", tmp_path) as page,
    ):
        phone = Phone(page, "states")
        lab, server, other = world.workload("Deployment", "lab"), world.pod("jupyter-ada"), world.pod("other")
        bare = world.pod("a-very-long-name" * 12, labels={"app": "bare"})
        portal.judge("lab", "Warned", warned="release")
        portal.judge("bare", "Warned", warned="evict")
        link = portal.link(lab)
        phone.open(link, "will be taken back in")
        phone.tap("[value='24h'] + span")
        phone.tap("[value=keep]")
        phone.sees("Kept until")
        kept = parse_instant(world.field(lab, "metadata", "annotations", names.KEEP_UNTIL))
        assert kept == pytest.approx(time.time() + DAY, abs=60)
        phone.tap("[value=release]")
        phone.sees("Free it now?")
        phone.tap("[value=release]")
        phone.sees("Freeing its GPUs")
        portal.scale_to_zero(lab)
        phone.sees("were taken back")  # by reloading itself
        phone.tap("[value=restore]")
        phone.sees("Restoring it")
        late = portal.request_for(lab) | {"at": time.time() - 600}
        world.api.patch(REQUESTS, {"data": {late["uid"]: json.dumps(late)}})
        phone.sees("It is not back yet")
        phone.tap("[value=restore]")
        wait_for(lambda: portal.request_for(lab)["at"] > late["at"], "a new request")
        assert world.cli("restore", "-n", world.namespace, "deployment/lab").returncode == 0
        phone.sees("It is back")

        phone.open(portal.link(bare), "will be evicted")
        phone.tap("[value=release]")
        phone.sees("Free it for good?")
        phone.tap("a")
        phone.sees("will be taken back")
        portal.judge("bare", "Busy", idle_for=0)
        phone.tap("[value=release]")
        phone.sees("Nothing was changed")
        world.api.delete(bare)
        world.gone("bare")
        portal.note_reclaim(bare, "evict")
        phone.open(portal.link(bare), "It was evicted at")

        for reason, facts, words in (
            ("Active", {"active": "now", "left": 0}, "It is in use"),
            ("Exempt", {"left": 0}, "exempted it"),
            ("WouldWarn", {"warned": "evict-observed"}, "only observes"),
            ("DisruptionBudget", {"warned": "evict", "left": -60}, "at any moment"),
            ("NoTelemetry", {"idle_for": 0}, "No deadline for now"),
        ):
            portal.judge("other", reason, **facts)
            phone.open(portal.link(other), words)
        world.policy(idle=PATIENT | {"reclaimWhen": "contended"})
        portal.judge("other", "Warned", warned="evict-if-needed")
        phone.open(portal.link(other), "may be taken back")
        world.policy(idle=PATIENT)
        phone.open(portal.link(world.pod("huge", {"nvidia.com/gpu": 16})), "No GPU is free")
        phone.open(portal.link(world.workload("Deployment", "parked", {"replicas": 0})), "holds no GPUs")
        world.api.delete(server)
        world.gone("jupyter-ada")
        portal.note_reclaim(server, "stop", "restored")
        phone.open(portal.link(server), "Open JupyterHub")
        world.api.delete(other)
        world.gone("other")
        phone.open(portal.link(other), "no longer exists")
        phone.open(portal.link(lab, age=8 * DAY), "has expired")
        phone.open(portal.link(lab, key="somebody else's long key"), "not valid")
        page.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
        ring = world.pod("ring-0", labels=RING)
        portal.judge("ring-0", "Warned", warned="evict")
        phone.open(portal.link(ring), "Every pod of its group")


@pytest.fixture
def visitor(world, tmp_path, request):
    """A phone, a portal and an inbox."""
    with (
        Inbox() as inbox,
        portal_process(world.sandbox) as service,
        portal_for(world, service) as portal,
        browse("about:blank", tmp_path) as page,
    ):
        secret = manifests.plain("Secret", names.CREDENTIALS_SECRET, names.NAMESPACE)
        world.api.patch(secret, {"stringData": {"smtp": inbox.url}})
        yield Phone(page, request.node.name[5:25]), portal, inbox
        print(*(f"{mail.subject}\n{mail.body}" for mail in inbox.mails), sep="\n")


def set_policy(world, idle=PATIENT, **sections):
    mail = {"format": "email", "urlKey": "smtp", "from": "gpus@example.com", "events": EVENTS}
    people = {"notify": [mail], "contacts": {"domains": ["example.com"]}, "portal": {"url": world.sandbox.portal_url}}
    world.policy(idle=idle, **people, **sections)


def test_a_groups_link_outlives_its_pod_and_a_last_call_is_urgent(world, visitor):
    phone, portal, inbox = visitor
    set_policy(world, PATIENT | {"timeout": "60s", "warnBefore": "30s", "lastCall": "30s", "reclaimWhen": "contended"})
    world.node(cards=3)
    ring = [world.pod(f"ring-{n}", labels=RING, annotations=ANN) for n in range(3)]
    world.reaper()
    mailed, earlier = Link(inbox.wait_for(ADDRESS, "may be evicted").link), portal.link(ring[0])
    world.api.delete(ring[0])
    world.gone("ring-0")
    for link in (earlier, mailed):
        phone.open(link, "A short last call comes first")
    world.pod("next", {"nvidia.com/gpu": 3}, activity="busy")
    inbox.wait_for(ADDRESS, "Last call")
    phone.open(mailed, "Last call: its GPUs will be taken back")
    phone.tap("[value=keep]")
    phone.sees("Kept until")
    inbox.wait_for(ADDRESS, "withdrawn")
    phone.tap("[value=release]")
    phone.sees("Free it for good?")
    phone.tap("[value=release]")
    assert "Group of pods in" in phone.sees("Every pod of its group was evicted")
    world.running("next")
    assert "Free it now" in inbox.wait_for(ADDRESS, "was evicted").body


def test_a_request_that_is_dropped_is_told_and_no_form_is_sent_twice(world, visitor):
    phone, portal, _ = visitor
    set_policy(world)
    world.node()
    pod = world.pod("guarded", annotations=ANN)
    spec = {"selector": {"matchLabels": {"app": "guarded"}}, "minAvailable": 1}
    budget = manifests.plain("PodDisruptionBudget", "b", world.namespace, spec=spec) | {"apiVersion": "policy/v1"}
    world.create(budget)
    reaper = world.reaper()
    world.verdict("guarded", "Idle")
    phone.open(link := portal.link(pod), "will be evicted")
    phone.tap("[value=release]")
    phone.sees("Free it for good?")
    phone.tap("[value=release]")
    phone.sees("A disruption budget protects")
    set_policy(world, safety={"paused": True})
    phone.sees("was dropped")
    world.event("guarded", "GPUReleaseDropped")
    phone.tap("[value=keep]")
    phone.sees("Kept until")
    world.annotate(pod, names.KEEP_UNTIL, None)
    world.api.delete(budget)
    set_policy(world)
    world.verdict("guarded", "Idle")
    phone.back_to("?confirm")
    phone.sees("Free it for good?")
    phone.tap("a")
    phone.sees("will be evicted")

    world.annotate(pod, names.KEEP_UNTIL, format_instant(time.time() + 60))
    phone.tap("[value=release]")
    phone.sees("Nothing was changed")
    world.annotate(pod, names.KEEP_UNTIL, None)
    phone.page.call("Page.reload")
    phone.sees("Free it now")
    world.sweeps(4)
    assert world.running("guarded") and len(world.events("guarded", "GPUReleaseAsked")) == 1

    reaper.stop()
    phone.open(link, "will be evicted")
    phone.tap("[value=release]")
    phone.sees("Free it for good?")
    phone.tap("[value=release]")
    assert "in a moment" not in phone.sees("gpu-bailiff has not run since")
    world.reaper()
    phone.sees("was dropped")
    wait_for(lambda: len(world.events("guarded", "GPUReleaseDropped")) == 2, "the Event")
    assert world.running("guarded")


def test_a_restore_is_followed_past_a_quota_and_a_full_node(world, visitor):
    phone, portal, inbox = visitor
    set_policy(world)
    world.node(cards=1)
    lab = world.workload("Deployment", "lab", annotations=ANN)
    world.reaper()
    world.verdict("lab", "Idle")
    link = portal.link(lab)
    for activity, reason in (("busy", "Busy"), ("idle", "Idle")):
        world.set_activity("lab", activity)
        world.verdict("lab", reason)
        world.sweeps(5)  # links and conditions keep whole seconds, so the work must outlast one
    phone.open(link, "outside a persistent volume")
    phone.tap("[value=release]")
    phone.sees("in use since this link was sent")
    phone.tap("[value=release]")
    phone.sees('as was asked with "Free it now"')
    world.gone("lab")
    other = world.pod("other", activity="busy")
    quota = manifests.plain("ResourceQuota", "q", world.namespace, spec={"hard": {"pods": "0"}})
    used_up = {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}  # the sandbox has no controller to say so
    world.api.patch(world.create(quota), used_up, "status")
    phone.open(link, "were taken back")
    phone.tap("[value=restore]")
    phone.sees("quota has no room")
    assert "quota" in inbox.wait_for(ADDRESS, "cannot start yet").body
    world.api.delete(quota)
    phone.sees("No GPU is free")
    world.api.delete(other)
    world.running("lab")
    phone.sees("Started")
