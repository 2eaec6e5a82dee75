"""Every state of the portal's page in Chromium, at a phone's width. Screenshots go to build/portal/."""

import json
import time

import pytest

from bailiff import names
from bailiff.times import DAY, parse_instant
from bailiffctl.sandbox.processes import wait_for
from tests.support import ROOT
from tests.support.browser import browse
from tests.support.portal import PATIENT, REQUESTS, portal_for, portal_process

pytestmark = pytest.mark.browser
WIDTH = 360


class Phone:
    def __init__(self, page):
        self.page, self._shots = page, 0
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

    def sees(self, words):
        page = self.page
        wait_for(lambda: words in page.text("body") and page.value("document.readyState") == "complete", words)
        assert page.value("document.documentElement.scrollWidth") == WIDTH
        assert page.value("getComputedStyle(document.querySelector('main')).display") == "grid", "the style is blocked"
        assert page.value("document.referrer") == ""
        self._shots += 1
        page.screenshot(ROOT / f"build/portal/{self._shots:02}.png")


def test_every_state_fits_a_phone_and_every_button_works_without_scripts(world, tmp_path):
    world.policy(idle=PATIENT, timeZone="Europe/Berlin")
    world.node(cards=16)
    with (
        portal_process(world.sandbox) as service,
        portal_for(world, service) as portal,
        browse("about:blank", tmp_path) as page,
    ):
        phone = Phone(page)
        lab, server, other = world.workload("Deployment", "lab"), world.pod("jupyter-ada"), world.pod("other")
        bare = world.pod("a-very-long-name" * 12, labels={"app": "bare"})
        portal.judge("lab", "Warned", warned="release")
        portal.judge("bare", "Warned", warned="evict")
        link = portal.link(lab)
        phone.open(link, "will be taken back in 19 minutes")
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
        portal.note_reclaim(bare, "evict")
        phone.open(portal.link(bare), "It was evicted at")

        for reason, facts, words in (
            ("Active", {"active": "now", "left": 0}, "It is in use"),
            ("Exempt", {"left": 0}, "exempts it"),
            ("WouldWarn", {"warned": "evict-observed"}, "only observes"),
            ("DisruptionBudget", {"warned": "evict", "left": -60}, "at any moment"),
            ("NoTelemetry", {"idle_for": 0}, "No deadline for now"),
        ):
            portal.judge("other", reason, **facts)
            phone.open(portal.link(other), words)
        world.policy(idle=PATIENT | {"reclaimWhen": "contended"})
        portal.judge("other", "Warned", warned="evict-if-needed")
        phone.open(portal.link(other), "kept until needed")
        world.policy(idle=PATIENT)
        phone.open(portal.link(world.pod("huge", {"nvidia.com/gpu": 16})), "waiting for a GPU")
        phone.open(portal.link(world.workload("Deployment", "parked", {"replicas": 0})), "holds no GPUs")
        portal.note_reclaim(server, "stop", "restored")
        phone.open(portal.link(server), "Open JupyterHub")
        world.api.delete(other)
        phone.open(portal.link(other), "no longer exists")
        phone.open(portal.link(lab, age=8 * DAY), "has expired")
        phone.open(portal.link(lab, key="somebody else's long key"), "not valid")
        page.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
        ring = world.pod("ring-0", labels={"scheduling.x-k8s.io/pod-group": "ring"})
        portal.judge("ring-0", "Warned", warned="evict")
        phone.open(portal.link(ring), "Every pod of its group")
