"""A portal on the sandbox, links to it, and workloads put into each state without waiting for a reaper."""

import html
import json
import re
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import httpx
import msgspec

from bailiff import names
from bailiff.kube.client import STRATEGIC
from bailiff.times import format_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.processes import wait_for
from reaper.model.identity import short
from reaper.model.reasons import Reason
from reaper.model.reclaims import Reclaim, State
from reaper.store.state import STATE_KEY, SUMMARY_KEY
from reaper.store.summary import Summary
from reaper.tell import links

KEY = "a key for the tests alone"
REQUESTS = manifests.plain("ConfigMap", names.REQUESTS_CONFIGMAP, names.NAMESPACE)
PATIENT = {"mode": "enforce", "timeout": "1h", "warnBefore": "30m", "maxTimeout": "3d"}
# A policy key, a reason code, or a duration or a time as programs write them.
_JARGON = re.compile(
    rf"\b(?:[a-z]+[A-Z]\w+|\d+[hms](?:\d+[ms])*|{'|'.join(r for r in Reason if not r.istitle())})\b|\dT\d"
)
_CLIENT = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_connections=None))


class Answer:
    def __init__(self, response):
        self.status, self.headers, self.html = response.status_code, response.headers, response.text
        self.query = response.url.query.decode()
        body = self.html.partition("<body>")[2]
        self.text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())
        self.headline = html.unescape(re.search("<h1>(.*)</h1>", body)[1])
        self.reloads, self.choices = "refresh" in self.html, re.findall(r'type="radio" name="for" value="(\w+)"', body)
        assert not _JARGON.search(self.text), self.text
        self.buttons = re.findall(r'name="action" value="(\w+)"', body)
        self.hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', body))


class Link:
    def __init__(self, url, request=_CLIENT.request):
        self.url, self._request = url, request

    def open(self, query=""):
        return Answer(self._request("GET", self.url + f"?{query}" * bool(query)))

    def post(self, action, **fields):
        return self.send(urlencode({"action": action, **fields}))

    def send(self, form):
        response = self._request("POST", self.url, content=form, follow_redirects=True)
        assert [each.status_code for each in response.history] == [303], "every POST ends in a redirect"
        return Answer(response)

    def press(self, action, page=None):
        page = page or self.open()
        assert action in page.buttons, page.text
        return self.post(action, **page.hidden)

    def showing(self, words):
        return wait_for(lambda: words in (page := self.open()).text and page, f"the page to say {words}")


class Portal:
    def __init__(self, world, service):
        self.world, self.service = world, service
        self._reclaims, self._readings = {}, {}

    def link(self, item, *, age=0, key=KEY):
        meta, at = item["metadata"], int(time.time() - age)
        claim = links.Claim(item["apiVersion"], item["kind"], meta["namespace"], meta["name"], meta["uid"], at)
        return Link(links.link_to(self.world.sandbox.portal_url, claim, key))

    def judge(self, app, reason, *, idle_for=2400, left=1200, count=1, **facts):
        """Writes the condition that a reaper would."""
        now = time.time()
        facts |= {"since": format_instant(now - idle_for)} if idle_for else {}
        facts |= {"deadline": format_instant(now + left)} if idle_for and left else {}
        message = f"Judged. [{' '.join(f'{key}={value}' for key, value in ({'timeout': '1h'} | facts).items())}]"
        condition = {"type": names.IDLE_CONDITION, "status": "True", "reason": reason, "message": message}
        for pod in self.world.running(app, count):
            self.world.api.patch(pod, {"status": {"conditions": [condition]}}, "status", STRATEGIC)
            self._readings[short(pod["metadata"]["uid"])] = ("Busy", 93) if reason == "Busy" else ("Idle", 0)
        self._store()

    def note_reclaim(self, item, verb, outcome="freed"):
        """Writes the state that a reaper would, and returns the time of the reclaim."""
        meta = item["metadata"]
        at = self._reclaims[meta["uid"]].at if meta["uid"] in self._reclaims else time.time()
        entry = Reclaim(at, meta["namespace"], item["kind"], meta["name"], meta["uid"], verb, 1, at, "", outcome)
        self._reclaims[meta["uid"]] = entry
        self._store()
        return at

    def scale_to_zero(self, deployment):
        """As a reclaim does."""
        at = format_instant(self.note_reclaim(deployment, "release"))
        record = {"version": 1, "at": at, "why": "Idle.", "field": ["spec", "replicas"], "value": 0, "before": 1}
        patch = {"metadata": {"annotations": {names.RECLAIMED: json.dumps(record)}}, "spec": {"replicas": 0}}
        self.world.api.patch(deployment, patch, fieldManager=names.FIELD_MANAGER)

    def request_for(self, item):
        return json.loads(self.world.field(REQUESTS, "data", item["metadata"]["uid"]) or "null")

    def _store(self):
        state = State(1, reclaims=tuple(self._reclaims.values()))
        stored = {STATE_KEY: state, SUMMARY_KEY: Summary(1, time.time(), 600, self._readings)}
        data = {key: msgspec.json.encode(value).decode() for key, value in stored.items()}
        self.world.api.put(manifests.plain("ConfigMap", names.STATE_CONFIGMAP, names.NAMESPACE, data=data))


@contextmanager
def portal_process(sandbox):
    sandbox.install_portal()
    service = sandbox.start("portal")
    try:
        service.wait_until_ready()
        yield service
    finally:
        service.stop()
        sandbox.api.delete(REQUESTS)
    assert service.popen.returncode == 0


@contextmanager
def portal_for(world, service):
    world.secret(**{links.KEY: KEY})
    nowhere = Link(f"{world.sandbox.portal_url}/w/none")
    wait_for(lambda: nowhere.open().status == 403, "the key to be read")
    yield Portal(world, service)
    log = service.log.read_text()
    print(log[-6000:])  # shown when a test fails
    assert "Traceback" not in log and "/w/" not in log
