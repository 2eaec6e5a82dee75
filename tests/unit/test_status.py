import time

import msgspec
import pytest

from bailiff import names
from bailiff.gpus.claims import Claims
from bailiff.kube.lease import NOTED_AT
from bailiff.kube.objects import Meta, Node, Unstructured
from bailiff.policy.parse import parse_policy
from bailiff.times import format_instant
from bailiffctl.output import local_time, table
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import SimulatedNode
from bailiffctl.status.fleet import Fleet
from bailiffctl.status.report import build_report, same_person
from reaper.client.pods import DatedPod
from reaper.client.published import last_sweep_of
from reaper.model.chains import pod_link
from reaper.model.reclaims import Hold, State
from reaper.store.summary import Summary

NOW = 1_800_000_000
IDLE = f"since={format_instant(NOW - 3000)} deadline={format_instant(NOW + 600)}"
NO_POLICY = {"policy": "that takes a right"}


def pod(name="p", reason=None, facts="", age=0, limits=manifests.ONE_GPU, **options):
    manifest = manifests.pod("ml", name, limits, nodeName="n", **options)
    manifest["metadata"]["uid"] = name
    condition = {
        "type": names.IDLE_CONDITION,
        "reason": reason,
        "message": f"Why. [{f'timeout=1h {facts}'.strip()}]",
        "lastTransitionTime": format_instant(NOW - age),
    }
    return msgspec.convert(manifest | {"status": {"conditions": [condition] if reason else []}}, DatedPod)


def report(*pods, policy="{}", summary=None, state=None, **more):
    node = msgspec.convert(SimulatedNode("n", model="H100").manifest(), Node)
    held = [(each, (pod_link(each.metadata),)) for each in pods]
    return build_report(Fleet(NOW, parse_policy(policy), [node], held, [], Claims(), [], state, summary, **more))


@pytest.mark.parametrize(
    ("summarized", "condition", "shown"),
    [
        (("Idle", 0), ("Busy", "", 10), ("busy", "Busy", None)),
        (("Idle", 0), ("Busy", "", 900), ("idle", "Idle", 0)),
        (("Idle", 0), ("NoTelemetry", "", 10), ("unknown", "NoTelemetry", 0)),
        (("Idle", 0), ("Warned", f"{IDLE} warned=evict", 900), ("warned", "Warned", 0)),
        (("Idle", 0), ("Active", IDLE, 900), ("idle", "Active", 0)),
        (("Idle", 0), ("ActivityUnknown", IDLE, 900), ("unknown", "ActivityUnknown", 0)),
        (("Busy", 90), ("Idle", IDLE, 10), ("idle", "Idle", None)),
        (("Busy", 90), ("Warned", f"{IDLE} warned=evict", 900), ("busy", "Busy", 90)),
        (("Busy", 90), ("NoTelemetry", "", 10), ("unknown", "NoTelemetry", None)),
        (("SuspectedHang", 100), ("Busy", "", 10), ("busy", "SuspectedHang", 100)),
    ],
)
def test_of_the_summary_and_the_condition_the_newer_wins(summarized, condition, shown):
    (row,) = report(pod("p", *condition), summary=Summary(1, NOW - 200, 900, {"p": summarized})).pods
    assert (row.state, row.verdict, row.utilization) == shown


@pytest.mark.parametrize(
    ("holder", "policy", "unknown", "mode", "enforced"),
    [
        (pod(), "{}", {}, "observe", False),
        (pod(), "idle: {mode: enforce}", {}, "enforce", True),
        (pod(), "{idle: {mode: enforce}, exempt: {namespaces: [ml]}}", {}, "enforce", False),
        (pod(), "profiles: [{name: a, match: {gpuTypes: [H100]}, idle: {mode: enforce}}]", {}, "mixed", True),
        (pod(), "profiles: [{name: a, match: {during: [Mon-Sun]}, idle: {mode: enforce}}]", {}, "mixed", True),
        (pod(), "profiles: [{name: a, match: {gpuTypes: [T4]}, idle: {mode: enforce}}]", {}, "mixed", False),
        (pod(), "profiles: [{name: a, match: {gpuTypes: [T4]}, idle: {mode: enforce}}]", {"nodes": ""}, "mixed", None),
        (pod(), "{}", NO_POLICY, "unknown", None),
        (pod("p", "Warned", f"{IDLE} warned=evict"), "{}", NO_POLICY, "unknown", True),
        (pod("p", "WouldWarn", f"{IDLE} warned=evict-observed"), "{}", NO_POLICY, "unknown", False),
        (pod("p", "Idle", IDLE, limits={"example.com/npu": 1}), "{}", NO_POLICY, "unknown", None),
    ],
)
def test_each_row_says_whether_it_is_enforced_or_that_this_is_unknown(holder, policy, unknown, mode, enforced):
    found = report(holder, policy=policy, unknown=unknown)
    assert (found.mode, found.pods[0].enforced, found.workloads[0].enforced) == (mode, enforced, enforced)


def test_a_group_of_pods_is_one_workload_and_as_idle_as_its_least_idle_pod():
    together = {"labels": {"skypilot-cluster-name": "sky"}}
    found = report(pod("head", "Busy", **together), pod("worker", "MemberActive", IDLE.split()[0], **together))
    assert [(w.workload, w.gpus, w.state, w.deadline) for w in found.workloads] == [("pod/head", 2, "busy", None)]


def test_a_pause_or_a_hold_shows_even_to_someone_who_can_read_only_pods():
    pods = pod("a", "Paused", IDLE), pod("b", "MassIdleHold", IDLE)
    assert [alert.reason for alert in report(*pods, unknown=NO_POLICY | {"state": ""}).alerts] == [
        "Paused",
        "MassIdleHold",
    ]
    assert [alert.reason for alert in report(policy="safety: {paused: true}").alerts] == ["Paused"]
    assert report(*pods).alerts == []


@pytest.mark.parametrize(
    ("swept", "summarized", "silent"),
    [(35, 290, False), (60, None, False), (70, 100, True), (None, 310, False), (None, 400, True), (None, None, True)],
)
def test_on_the_default_interval_a_stopped_reaper_shows_before_its_third_sweep_is_due(swept, summarized, silent):
    lease = swept and Unstructured(Meta(annotations={NOTED_AT: format_instant(NOW - swept)}))
    age = swept or summarized
    assert last_sweep_of(lease, summarized and Summary(1, NOW - summarized, 900), 30, NOW) == (
        age and NOW - age,
        silent,
    )


def test_a_hold_on_one_namespace_names_it_and_alarms_no_other():
    state = State(1, hold=Hold(NOW, 6, (), {"ml": NOW}))
    assert [alert.message for alert in report(state=state).alerts] == ["Some reclaims in ml are held"]
    assert report(state=state, namespace="web").alerts == []


def test_times_are_local_and_name_their_zone(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        shown = local_time("2027-01-15T20:30:00Z")
    time.tzset()
    assert shown == "Jan 16 05:30 JST"


def test_a_piped_table_has_one_whole_record_a_line(capsys):
    table(["NAME", "GPUS"], [["x" * 300, 0.5], ["[bold]a b :smile:\n", None]])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines == [["NAME", "GPUS"], ["x" * 300, "0.5"], ["[bold]a", "b", ":smile:\\n", "-"]]


@pytest.mark.parametrize(
    ("owner", "user", "same"),
    [
        ("oidc:dana@example.com", "oidc:dana@example.com", True),
        ("dana@example.com", "oidc:Dana@example.com", True),
        ("dana", "oidc:dana@example.com", True),
        ("dana", "https://login.example.com:8443/realm#dana", True),
        ("dana@example.org", "dana@example.com", False),
        ("other:dana", "oidc:dana", False),
        ("dan", "dana", False),
        ("dana", "system:serviceaccount:ml:dana", False),
    ],
)
def test_a_caller_is_recognised_with_or_without_an_oidc_prefix(owner, user, same):
    assert same_person(owner, user) is same


def test_in_a_narrow_terminal_names_stay_whole(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "50")
    table(["POD", "OWNER", "GPUS"], [["ml/" + "p" * 40, ">" * 60, 1], ["ml/q", "dana", 2]])
    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line for line in lines if not line.startswith(" ")] == ["ml/" + "p" * 40, "ml/q"]
    assert ("".join(lines).count(">"), max(map(len, lines)) <= 50) == (60, True)


def test_an_evicted_pods_reclaim_keeps_its_owner(new_rig):
    state = msgspec.convert(new_rig().add("p", labels={"userName": "dana"}).run(62).state(), State)
    assert [(row.workload, row.owner) for row in report(state=state).reclaims] == [("pod/p", "dana")]
