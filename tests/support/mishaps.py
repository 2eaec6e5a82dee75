"""Seeded chance events on a rig: what people do and write, and what goes wrong."""

import asyncio
import json
import math

from bailiff import names
from bailiff.times import format_instant
from tests.support.controllers import kueue_workload, scaled_object

TIMEOUT, NOTICE, LAST_CALL = 240, 120, 60
SUBJECTS = ("pod", "lab", "job", "gang")  # each of a subject's objects has a name that starts so
GANG = {"skypilot-cluster-name": "gang"}
_POLICY = """
idle: {{mode: enforce, timeout: 4m, warnBefore: 2m, lastCall: 1m, startupGrace: 30s, {terms}}}
safety: {{paused: {paused}, maxReclaimsPerHour: 500}}
telemetry: {{maxGap: 2m}}
notify: [{{urlKey: hook}}, {{urlKey: other, events: [reclaim]}}]
"""
_LENDING = "reclaimWhen: contended, restoreWhen: available"

_TAKING = r"(/eviction|^PATCH .*/(deployments|jobs|workloads|scaledobjects)/\w+)$"
_REQUESTS = (
    *[_TAKING] * 5,
    f"^PATCH .*/{names.STATE_CONFIGMAP}",
    f"^PATCH .*/{names.NOTICES_CONFIGMAP}",
    "^POST .*/events",
    "/status$",
    "^(POST|PATCH) /",
    "^GET /",
    "/receivers/",
)
_ANNOTATIONS = (
    *(names.IDLE_TIMEOUT, names.KEEP_UNTIL, names.RELEASE_ASKED, names.NOTIFY, names.OWNER, names.RECLAIMED),
    *(names.TIMEOUT_FROM, names.STAMPED, names.GPU_MEMORY, "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"),
    *("hub.jupyter.org/username", "hub.jupyter.org/servername", "kueue.x-k8s.io/pod-group-name"),
    *("notebooks.kubeflow.org/last-activity", "notebooks.kubeflow.org/last_activity_check_timestamp"),
)
_TEXTS = (
    *("", " ", "never", "0", "-1h", "nan", "inf", "1e999", "9" * 400 + "h", "9" * 5000, "[" * 5000, "{}", "[]", "null"),
    *("0000-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1970-01-01T00:00:00Z"),
    *("2030-03-17", "a@example.com, \x00\n", "\N{RIGHT-TO-LEFT OVERRIDE}{0} %s", "[timeout=1s warned=evict]", "²"),
)
_VALUES = (None, True, 0, -1, 2**70, 1.5, "", "x", "../theirs", [], [""], ["status"], ["metadata", "labels"], {}, [[]])
_THEIR_ENTRY = {"name": "theirs", "apiVersion": "kueue.x-k8s.io/v1beta2"}
_BORROWED = (
    {"keda": {"name": "theirs", "before": "40"}},
    {"kueue": _THEIR_ENTRY},
    {"kueueSlices": [_THEIR_ENTRY]},
)


class Mishaps:
    """Beside the subjects run `theirs`, which are always busy, and at times a `rival` that wants cards."""

    def __init__(self, rig, chance):
        self.rig, self.chance = rig, chance
        self.lends, self.paused, self.busy, self.alive = chance.random() < 0.4, False, set(), set()
        self._serial, self._hooks, self._written = 0, [], set()
        self.set_policy()
        rig.add("theirs", kind="Deployment", activity="busy").add("theirs-job", {}, kind="Job")
        rig.create(scaled_object("theirs", "0"))
        rig.create(kueue_workload(rig.get("theirs-job"), active=False, name="theirs"))
        rig.add("lab", kind="Deployment").add("job", kind="Job")
        if chance.random() < 0.5:
            rig.create(scaled_object("lab"))
            rig.create(kueue_workload(rig.get("job")))
        for subject in ("pod", "gang", "gang"):
            self.comes_back(subject)

    def next(self):
        """Returns what it was."""
        kinds = [self.works, self.rests, self.rests, self.uses_cpu, self.keeps, self.waives, self.waives, self.leaves]
        kinds += [self.comes_back, self.comes_back, self.asks_for_a_restore, self.scribbles, self.forges, self.rival]
        kinds += [self.pauses, self.restarts, self.exporter_fails, self.at_the_gate, *[self.request_fails] * 5]
        kind, subject = self.chance.choice(kinds), self.chance.choice(SUBJECTS)
        return kind.__name__, subject, kind(subject)

    def end(self):
        """From now on everything works, and nothing keeps a subject."""
        for hook in self._hooks:
            hook.times = 0
        for name, key in self._written:
            if self.rig.get(name):
                self.rig.annotate(name, key, None)
        if self.rig.get("rival"):
            self.rig.delete("rival")
        self.lends, self.paused, self.rig.nodes[0].scenario = False, False, ""
        self.set_policy()
        for subject in SUBJECTS:
            self.rests(subject)

    def set_policy(self):
        self.rig.set_policy(_POLICY.format(terms=_LENDING * self.lends, paused=str(self.paused).lower()))

    def pods_of(self, subject):
        pods = self.rig.api.list("/api/v1/namespaces/ml/pods", {"fieldSelector": "metadata.deletionTimestamp="})
        return [pod["metadata"]["name"] for pod in pods if pod["metadata"]["name"].startswith(subject)]

    def tops_of(self, subject):
        return [subject] if subject in ("lab", "job") else [n for n in self.pods_of(subject) if "head" not in n]

    def _annotate(self, candidates, key, value):
        if candidates:
            self.rig.annotate(name := self.chance.choice(candidates), key, value)
            self._written.add((name, key))
            return name, key, value and value[:200]
        return None

    def _is_in_doubt(self, subject):
        """Whoever deletes a pod that the reaper may have evicted leaves it no way to know."""
        stored = self.rig.state().get("reclaims", ()) if self.rig.configmap(names.STATE_CONFIGMAP) else ()
        return any(each["name"].startswith(subject) and "outcome" not in each for each in stored)

    # What people do

    def works(self, subject):
        self.busy.add(subject)
        self.rig.set_activity(subject, self.chance.choice(["busy", "light"]))

    def uses_cpu(self, subject):
        self.alive.add(subject)
        self.rig.set_cpu(subject, 2)

    def rests(self, subject):
        self.busy.discard(subject)
        self.alive.discard(subject)
        self.rig.set_activity(subject, "idle").set_cpu(subject, 0)

    def keeps(self, subject):
        until = format_instant(self.rig.now + self.chance.choice([45, 200, 400]))
        return self._annotate(self.tops_of(subject)[:1], names.KEEP_UNTIL, self.chance.choice([until, until, None]))

    def waives(self, subject):
        at = format_instant(self.rig.now + self.chance.choice([0, 0, 0, 0, 15, -600]))
        return self._annotate(self.tops_of(subject), names.RELEASE_ASKED, at)

    def comes_back(self, subject):
        """For the gang: a pod joins."""
        self._serial += 1
        if subject == "lab":
            self.rig.edit("lab", {"spec": {"replicas": 1}}, "kubectl-scale")
        elif subject == "job":
            self.rig.edit("job", {"spec": {"suspend": False}})
            if self.rig.api.find(path := "/apis/kueue.x-k8s.io/v1beta2/namespaces/ml/workloads/job"):
                self.rig.api.patch(path, {"spec": {"active": True}}, "kubectl-edit")
        elif len(self.tops_of(subject)) < (1 if subject == "pod" else 3):
            labels = {"app": subject} | (GANG if subject == "gang" else {})
            self.rig.add(f"{subject}-{self._serial:03}", labels=labels, just_started=True)
            if subject == "gang" and self.pods_of(subject) == self.tops_of(subject):
                self.rig.add(f"gang-head-{self._serial}", {}, labels=labels, just_started=True)

    def leaves(self, _):
        if len(holders := self.tops_of("gang")) > 1 and not self._is_in_doubt("gang"):
            self.rig.delete(self.chance.choice(holders))

    def asks_for_a_restore(self, _):
        stored = self.rig.state().get("reclaims", ()) if self.rig.configmap(names.STATE_CONFIGMAP) else ()
        if released := [each for each in stored if each["verb"] == "release"]:
            reclaim = self.chance.choice(released[-2:])
            self.rig.ask_restore(reclaim["name"], math.floor(reclaim["at"]))

    def rival(self, _):
        if self.rig.get("rival"):
            return self.rig.delete("rival") and "goes"
        return self.rig.add("rival", {"nvidia.com/gpu": self.chance.randint(1, 5)}, activity="busy") and "comes"

    def pauses(self, _):
        self.paused = not self.paused and self.chance.random() < 0.5
        self.set_policy()
        return self.paused

    def scribbles(self, subject):
        noise = "".join(
            chr(self.chance.choice([self.chance.randrange(128), self.chance.randrange(0xD800)])) for _ in range(9)
        )
        key, text = self.chance.choice(_ANNOTATIONS), self.chance.choice([*_TEXTS, noise, noise])
        if "pod-group" in key:  # the same text on two subjects would rightly make them one
            text += subject
        return self._annotate(self.tops_of(subject) + self.pods_of(subject), key, text)

    def forges(self, subject):
        subject = subject if subject in ("lab", "job") else self.chance.choice(["lab", "job"])
        field, value = (["spec", "replicas"], 0) if subject == "lab" else (["spec", "suspend"], True)
        record = {"version": 1, "at": format_instant(self.rig.now), "why": "", "field": field, "value": value}
        text = self.rig.get(subject)["metadata"].get("annotations", {}).get(names.RECLAIMED, "")
        record = json.loads(text) if text.startswith('{"version"') else record
        key = self.chance.choice(["version", "at", "why", "field", "value", "before", "keda", "kueue", "kueueSlices"])
        changes = self.chance.choice([{key: self.chance.choice(_VALUES)}, self.chance.choice(_BORROWED)])
        if not isinstance(changes.get("before"), int | str) or changes["before"] in (
            0,
            1,
        ):  # else it has no schema here
            self._annotate([subject], names.RECLAIMED, json.dumps(record | changes))
            self.asks_for_a_restore(subject)
        return changes

    def at_the_gate(self, subject):
        act = self.chance.choice([self.works, self.uses_cpu, self.keeps, self.pauses])

        async def meanwhile(_):
            act(subject)
            await asyncio.sleep(1)

        self._hooks.append(self.rig.on(rf"/{subject}[^/]*(/eviction)?\?dryRun", meanwhile))
        return act.__name__

    # What goes wrong

    def restarts(self, _):
        how, minutes = self.chance.choice(["kill", "stop"]), self.chance.choice([0, 0, 0, 3])
        (self.rig.stop() if how == "stop" else self.rig.kill(restart=False)).run(minutes).start()
        return how, minutes

    def exporter_fails(self, _):
        node = self.rig.nodes[0]
        node.scenario = "" if node.scenario else self.chance.choice(["", "down", "no-pod-labels", "blank-values"])
        return node.scenario

    def request_fails(self, _):
        rig, pattern, when = self.rig, self.chance.choice(_REQUESTS), {"skip": self.chance.choice([0, 0, 1, 2])}
        how = self.chance.choice(
            [0, 403, 409, 429, 500, 503, "lost", "lost", "killed before", "killed after", "killed after"]
        )
        soon_after_a_reclaim = pattern != _TAKING and self.chance.random() < 0.6

        def arm(_=None):
            if how == "lost":
                self._hooks.append(rig.lose_answer(pattern, **when))
            elif isinstance(how, str):
                self._hooks.append(rig.kill_at(pattern, landed=how == "killed after", **when))
            else:
                true = f"^(?!POST .*/events).*?(?:{pattern})" if how == 409 else pattern  # else: it is there already
                self._hooks.append(rig.refuse(true, how, times=self.chance.randint(1, 3), **when))

        self._hooks.append(rig.on(_TAKING, arm, landed=True)) if soon_after_a_reclaim else arm()
        return how, pattern, when, soon_after_a_reclaim
