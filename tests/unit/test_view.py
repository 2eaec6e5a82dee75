import msgspec
import pytest

from bailiff import names
from bailiff.kube.objects import Unstructured
from bailiff.policy.parse import parse_policy
from bailiff.times import DAY, LAST_INSTANT, format_instant
from bailiffctl.sandbox import manifests
from reaper.client.free import objection_to
from reaper.client.pods import DatedPod
from reaper.client.published import Published
from reaper.client.read import holder_on, identity_of
from reaper.client.view import Stage, Top, view_from, workloads_among
from reaper.model.chains import Link, pod_link
from reaper.model.kinds import known_kinds
from reaper.model.reclaims import Reclaim, State
from reaper.model.record import QueueEntry, ReclaimRecord
from reaper.store.summary import Summary

NOW = 1_800_000_000
IDLE = f"since={format_instant(NOW - 3000)} deadline={format_instant(NOW + 600)} plan=release"
WARNED = f"{IDLE} warned=release"
SKY = {"skypilot-cluster-name": "sky"}
RECORD = ReclaimRecord(1, format_instant(NOW - 10), "Idle.", ("spec", "replicas"), 0, 1)


def pod(name="p", reason=None, facts="", *, node="n", age=DAY, going=False, labels=None, annotations=None):
    manifest = manifests.pod("ml", name, manifests.ONE_GPU, nodeName=node)
    manifest["metadata"] |= {
        "uid": name,
        "labels": labels or {},
        "annotations": annotations or {},
        "creationTimestamp": format_instant(NOW - age),
        "deletionTimestamp": format_instant(NOW) if going else None,
    }
    idle = {"type": names.IDLE_CONDITION, "reason": reason, "message": f"Why. [{f'timeout=1h {facts}'.strip()}]"}
    unplaced = {"type": "PodScheduled", "message": "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."}
    found = [idle | {"lastTransitionTime": format_instant(NOW - 900)}] if reason else [] if node else [unplaced]
    return msgspec.convert(manifest | {"status": {"conditions": found}}, DatedPod)


def owner(kind="Deployment", annotations=None, record=None, released=True, **fields):
    row = known_kinds()["batch" if kind == "Job" else "apps", kind]
    metadata = {"name": "lab", "namespace": "ml", "uid": "lab", "annotations": annotations or {}}
    document = {"apiVersion": row.api_version, "kind": kind, "metadata": metadata, "spec": {"replicas": 1}} | fields
    return Top((Link(row, msgspec.convert(document, Unstructured)),), document, record, bool(record) and released)


def reclaim(verb="release", uid="lab", **fields):
    return Reclaim(NOW - 10, "ml", "Pod", uid, uid, verb, 1, NOW + 300, "p", **fields)


def view(*pods, top=None, reclaims=(), summary=None, policy="idle: {mode: enforce}", group="", **options):
    parsed = parse_policy(policy or "{}")
    held = [(holder_on(p, {}, parsed), (pod_link(p.metadata), *(top.chain if top else ()))) for p in pods]
    ((workload, own),) = workloads_among(held, (), parsed, {}, {}, NOW) or [(None, [])]
    asked = identity_of(top.link if top else pod_link(pod().metadata))._replace(group=group)
    published = Published(State(1, reclaims=tuple(reclaims)), summary and Summary(1, NOW - 20, 900, summary))
    return view_from(asked, top, workload, own, published, NOW, knows_policy=bool(policy), **options)


@pytest.mark.parametrize(
    ("pods", "summary", "stage"),
    [
        ([pod(node="")], None, Stage.WAITING),
        ([pod()], None, Stage.UNJUDGED),
        ([pod()], {"p": ("Busy", 90)}, Stage.BUSY),
        ([pod()], {"p": ("Starting", None)}, Stage.STARTING),
        ([pod("p", "NoTelemetry")], None, Stage.UNKNOWN),
        ([pod("p", "Idle", IDLE), pod("q", node="")], None, Stage.IDLE),
        ([pod("p", "Warned", WARNED)], {"p": ("NoTelemetry", None)}, Stage.WARNED),
        ([pod("p", "Warned", WARNED)], {"p": ("Busy", 90)}, Stage.BUSY),
        ([pod("p", "Warned", WARNED), pod("q")], None, Stage.UNJUDGED),
        ([pod("p", "Warned", WARNED, going=True), pod("q", node="")], None, Stage.WAITING),
        ([pod("p", "Warned", WARNED, going=True)], None, Stage.NO_GPUS),
        ([], None, Stage.NO_GPUS),
    ],
)
def test_a_workload_is_only_as_idle_as_its_least_idle_pod(pods, summary, stage):
    assert view(*pods, top=owner(), summary=summary).stage is stage


def test_a_warning_is_read_whole_without_the_policy():
    facts = f"{WARNED} lastCall=true keepLimit={format_instant(NOW - 1)}"
    top = owner(annotations={names.KEEP_UNTIL: format_instant(NOW + 90 * DAY)})
    found = view(pod("p", "Warned", facts), top=top, summary={"p": ("Idle", 0)}, policy=None)
    assert (found.idle_since, found.deadline, found.last_call) == (NOW - 3000, NOW + 600, True)
    assert (found.method.outcome, found.is_final, found.utilization) == ("scaled to 0", False, (0, NOW - 20))
    assert (found.kept_until, found.keep_limit_spent) == (NOW - 1, True)


@pytest.mark.parametrize(
    ("policy", "until"), [("idle: {maxTimeout: 2d}", NOW + 2 * DAY), ("idle: {maxTimeout: never}", LAST_INSTANT)]
)
def test_a_keep_that_cannot_be_read_lasts_to_the_ceiling(policy, until):
    assert view(pod(), top=owner(annotations={names.KEEP_UNTIL: "soon"}), policy=policy).kept_until == until


@pytest.mark.parametrize(
    ("holder", "asked", "keep", "pending"),
    [
        (pod("p", "Idle", IDLE), -5, None, True),
        (pod("p", "DisruptionBudget", WARNED), -5, -60, True),
        (pod("p", "Idle", IDLE), -5, -1, False),
        (pod("p", "Idle", IDLE), -4000, None, False),
        (pod("p", "Idle", IDLE), 4000, None, False),
        (pod("p", "Idle", f"{IDLE} declined={format_instant(NOW - 5)}"), -5, None, False),
        (pod("p", "Paused", IDLE), -5, None, False),
        (pod("p", "Busy"), -5, None, False),
        (pod("p", "Idle", IDLE, age=2), -5, None, None),
    ],
)
def test_a_request_to_free_it_is_pending_only_while_the_reaper_would_heed_it(holder, asked, keep, pending):
    times = {names.RELEASE_ASKED: asked, names.KEEP_UNTIL: keep}
    top = owner(annotations={key: format_instant(NOW + at) for key, at in times.items() if at})
    assert view(holder, top=top).request == (None if pending is None else (NOW + asked, pending))


def test_a_group_of_several_submitters_cannot_be_freed():
    def group(*submitters):
        return view(
            *(pod(f"p{i}", "Idle", IDLE, labels=SKY, annotations={names.OWNER: s}) for i, s in enumerate(submitters))
        )

    assert objection_to(group("dana", "dana"), NOW) == ""
    assert "several people" in objection_to(group("dana", "eli"), NOW)


DONE = {"conditions": [{"type": "Complete", "status": "True"}]}
QUEUED = msgspec.structs.replace(RECORD, kueue=QueueEntry("w", ""))


@pytest.mark.parametrize(
    ("pods", "top", "entry", "told"),
    [
        ([pod(going=True)], owner(record=RECORD), reclaim(), (Stage.RECLAIMING, True, False)),
        ([], owner(record=RECORD), None, (Stage.RECLAIMED, True, False)),
        ([pod()], owner("Job", record=QUEUED, released=False), None, (Stage.RECLAIMING, True, False)),
        ([], owner(), reclaim(outcome="freed"), (Stage.RESTORING, False, True)),
        ([pod(age=1)], owner(record=RECORD, released=False), reclaim(), (Stage.UNJUDGED, False, True)),
        ([], owner(record=RECORD, spec={"replicas": 0}), reclaim(outcome="restored"), (Stage.NO_GPUS, False, False)),
        ([], owner("Job", status=DONE), reclaim(outcome="restored"), (Stage.NO_GPUS, False, False)),
        ([], owner("Job", spec={"activeDeadlineSeconds": 1}), reclaim("end"), (Stage.RECLAIMED, False, False)),
        ([], None, reclaim("evict", "p", outcome="freed"), (Stage.RECLAIMED, False, False)),
        ([pod()], None, reclaim("stop", "p"), (Stage.RECLAIMING, False, False)),
        ([], None, reclaim("stop", "p", outcome="freed"), (Stage.RECLAIMED, True, False)),
        ([], None, reclaim("stop", "p", outcome="restored"), (Stage.GONE, False, True)),
    ],
)
def test_the_story_goes_on_after_the_reclaim(pods, top, entry, told):
    found = view(*pods, top=top, reclaims=filter(None, [entry]))
    assert (found.stage, found.reclaim.restorable, found.is_back) == told


@pytest.mark.parametrize("entry", [reclaim(), reclaim(outcome="failed")])
def test_a_reclaim_that_is_only_noted_is_none(entry):
    found = view(pod("p", "Warned", WARNED), top=owner(), reclaims=[entry])
    assert (found.stage, found.reclaim) == (Stage.WARNED, None)


def test_a_restored_workload_says_that_no_gpu_is_free():
    found = view(pod(node="", age=1), top=owner(), reclaims=[reclaim(outcome="restored")])
    assert (found.stage, found.is_back, found.in_the_way) == (Stage.WAITING, True, "no GPU is free for it")


def test_a_groups_reclaim_is_found_whoever_was_in_it():
    rest = pod("q", "Warned", WARNED, labels=SKY)
    uid = view(rest).identity.group
    whole = view(group=uid, reclaims=[reclaim("evict", "other", group=uid, waived=True, outcome="freed")])
    assert (whole.stage, whole.reclaim.group, whole.reclaim.waived) == (Stage.RECLAIMED, True, True)
    assert view(rest, reclaims=[reclaim("evict", "p", group=uid)]).stage is Stage.RECLAIMING
    partly = view(rest, reclaims=[reclaim("evict", "p", group=uid, left=1)])
    assert (partly.stage, partly.reclaim.left, partly.is_back) == (Stage.WARNED, 1, False)
