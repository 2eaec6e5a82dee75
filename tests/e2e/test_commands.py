import json
import os
import pty
import re
import subprocess
import time
from contextlib import suppress

import pytest

from bailiff import names
from bailiff.times import parse_instant
from bailiffctl.sandbox.processes import clean_environment, free_port, wait_for
from bailiffctl.sandbox.services import COMMAND
from bailiffctl.status.legacy import POD_DEVICES
from tests.support import cli, custom_kinds
from tests.support.world import owned_by

HOSTILE = "[red]eve[/red]\x1b[2J<b>"


def in_a_terminal(world, *arguments):
    ours, theirs = pty.openpty()
    env = clean_environment() | {"KUBECONFIG": str(world.sandbox.plane.kubeconfig), "COLUMNS": "80"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, env=env):
        os.close(theirs)
        output = b""
        with suppress(OSError):  # how a terminal says that the other side has closed
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return re.sub(r"\x1b\[[0-9;]*m", "", output.decode())


def status(world):
    return json.loads(world.cli("status", "-o", "json").stdout)


def test_status_counts_in_cards_across_stacks_with_or_without_a_reaper(world):
    world.policy(idle={"timeout": "1h"})
    whole = world.node("whole", cards=8)
    world.api.patch(whole.manifest(), {"status": {"allocatable": {"nvidia.com/gpu": "7"}}}, "status")
    shared = world.node(
        "vcuda",
        cards=10,
        model="T4",
        resources={"tencent.com/vcuda-core": "1k", "tencent.com/vcuda-memory": 640},
        monitor="vcuda",
    )
    sliced = world.node(
        "sliced", cards=2, model="T4-SHARED", resources={"nvidia.com/gpu": 8}, labels={"nvidia.com/gpu.replicas": "4"}
    )
    cordoned, lost = (world.node(name, model="", labels={"gpuType": "P40"}) for name in ("cordoned", "lost"))
    world.workload("Job", "train", {"parallelism": 2}, limits={"nvidia.com/gpu": 2}, activity="busy", node=whole.name)
    world.workload("Job", "later", {"suspend": True})
    world.pod("hub", node=whole.name, annotations={"hub.jupyter.org/username": HOSTILE})
    world.pod(
        "third",
        {"tencent.com/vcuda-core": 30, "tencent.com/vcuda-memory": 8},
        activity="light",
        node=shared.name,
        labels={"userName": "dana"},
    )
    world.pod("slice", node=sliced.name)
    world.pod("drained", node=cordoned.name)
    done = world.pod("done", node=whole.name)
    world.running(None, 7)
    world.api.patch(done, {"status": {"phase": "Succeeded"}}, "status")
    world.api.patch(cordoned.manifest(), {"spec": {"unschedulable": True}})
    world.api.patch(lost.manifest(), {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")
    world.pod("huge", {"nvidia.com/gpu": 64})

    report = wait_for(
        lambda: (r := status(world)) and len(r["nodes"]) == 5 and r["jobs"] == {"active": 1, "total": 2} and r,
        "a clean slate",
    )
    assert {kind: list(cards.values()) for kind, cards in report["byType"].items()} == {
        "NVIDIA-A100-SXM4-80GB": [8, 5, 2, 1, 1],
        "T4": [12, 0.55, 11.45, 0, 0],
        "P40": [8, 1, 0, 7, 8],
    }
    assert report["gpus"] == {"capacity": 28, "used": 6.55, "available": 13.45, "reserved": 8, "unschedulable": 9}
    assert {owner["name"]: owner["gpus"] for owner in report["owners"]} == {"admin": 5.25, HOSTILE: 1, "dana": 0.3}
    assert [(pod["name"], pod["gpus"]) for pod in report["waiting"]] == [("huge", 64)]
    assert ({pod["utilization"] for pod in report["pods"]}, report["reaperSeenAt"]) == ({None}, None)

    world.reaper()
    world.verdict("hub", "Idle")
    pods = {pod["name"].split("-")[0]: pod for pod in status(world)["pods"]}
    seen = {
        name: (pods[name]["utilization"], pods[name]["lowUtilization"], pods[name]["verdict"])
        for name in ("train", "third", "hub")
    }
    assert seen == {"train": (93, False, "Busy"), "third": (18, True, "Busy"), "hub": (0, True, "Idle")}
    assert 3500 < parse_instant(pods["hub"]["deadline"]) - time.time() < 3610
    piped, shown = world.cli("status").stdout, in_a_terminal(world, "status")
    assert "[red]eve[/red]\\x1b[2J<b>" in piped
    assert "18%!" in shown
    assert "\x1b" not in piped + shown
    assert max(map(len, shown.splitlines())) <= 80


def test_a_user_of_one_namespace_can_explain_extend_and_restore(world):
    world.policy(idle={"timeout": "5s"})
    world.node()
    lab, kept = world.workload("Deployment", "lab"), world.workload("Deployment", "kept")
    world.pod("notebook")
    world.pod("train", activity="busy")
    user = world.user()

    def run(*arguments):
        result = world.cli(*arguments, kubeconfig=user)
        assert result.returncode == 0, result.stderr
        return result.stdout

    pod = world.running("kept")[0]["metadata"]["name"]
    assert "deployment/kept keeps its GPUs until" in run("extend", pod, "4h")
    until = world.field(kept, "metadata", "annotations", names.KEEP_UNTIL)
    assert json.loads(run("extend", "deploy/kept", "1h", "-o", "json"))["keepUntil"] == until  # it never shortens
    too_long = world.cli("extend", "deploy/kept", "2d", kubeconfig=user)
    assert (too_long.returncode, "more than 24h ahead" in too_long.stderr) == (1, True)
    reaper = world.reaper()
    world.gone("lab", "notebook")
    world.event("notebook", "GPUReclaimed")
    world.verdict("kept", "Idle")
    reaper.stop()

    (verdict,) = json.loads(run("explain", "deployment/kept", "-o", "json"))["pods"]
    assert (verdict["verdict"], verdict["deadline"], verdict["keepUntil"]) == ("Idle", until, until)
    assert "Timeout 5s, from the default policy" in verdict["message"]
    assert "Verdict:  Unjudged" in run("explain", "train")
    assert "Busy, at 93%" in world.cli("-n", world.namespace, "explain", "train").stdout
    assert "This Pod was evicted" in run("explain", "notebook")
    assert f"kubectl bailiff restore -n {world.namespace} deployment/lab" in run("explain", "deployment/lab")
    too_late = world.cli("extend", "deployment/lab", "1h", kubeconfig=user)
    assert (too_late.returncode, f"restore -n {world.namespace} deployment/lab" in too_late.stderr) == (1, True)
    assert "is restored" in run("restore", "deployment/lab")
    assert world.running("lab")
    assert names.RECLAIMED not in world.field(lab, "metadata", "annotations")

    for arguments, code, cause in (
        (["restore", "deployment/lab"], 1, "no record"),
        (["restore", "notebook"], 1, "a pod cannot come back"),
        (["explain", "absent"], 2, 'no Pod "absent"'),
        (["explain", "../../secrets/x"], 2, "no kind"),
        (["extend", "train", "soon"], 2, "not a duration"),
        (["explain", "-n", "default", "x"], 2, "forbidden"),
        (["status"], 2, "forbidden"),
    ):
        result = world.cli(*arguments, kubeconfig=user)
        assert (result.returncode, len(result.stderr.splitlines()), cause in result.stderr) == (code, 1, True), (
            result.stderr
        )


def test_extend_cancels_a_release_and_a_viewer_can_only_look(world):
    world.policy(idle={"timeout": "1h"})
    world.node()
    lab = world.workload("Deployment", "lab")
    for name in ("head", "worker"):
        world.pod(name, labels={"skypilot-cluster-name": "sky"})
    editor, viewer, reaper = world.user(), world.user("view"), world.reaper()
    for app in ("lab", "head", "worker"):
        world.verdict(app, "Idle")
    reaper.stop()

    def annotated(key):
        items = [world.api.get(lab), *world.pods()]
        return {item["metadata"]["name"] for item in items if key in item["metadata"].get("annotations", {})}

    for target in ("deployment/lab", "worker"):
        assert world.cli("release", target, "--yes", kubeconfig=editor).returncode == 0
    assert annotated(names.RELEASE_ASKED) == {"lab", "head"}
    refused = world.cli("extend", "worker", "2h", kubeconfig=viewer)
    assert (refused.returncode, "forbidden" in refused.stderr) == (2, True)
    for target in ("deployment/lab", "worker"):
        assert world.cli("extend", target, "2h", kubeconfig=editor).returncode == 0
    assert (annotated(names.RELEASE_ASKED), annotated(names.KEEP_UNTIL)) == (set(), {"lab", "head", "worker"})
    found = json.loads(world.cli("explain", "-o", "json", kubeconfig=viewer).stdout)["workloads"]
    assert {each["name"]: len(each["pods"]) for each in found} == {"head": 2, "lab": 1}


def test_doctor_passes_a_good_cluster_and_names_what_is_wrong_with_another(world):
    def doctor():
        result = world.cli("doctor", "-o", "json")
        return result.returncode, [
            f"{c['status']} {c['message']} {c['remedy']}"
            for c in json.loads(result.stdout)["checks"]
            if c["status"] != "ok"
        ]

    assert "reaper has not reported" in doctor()[1][0]
    world.pod("fine", activity="busy", node=world.node().name)
    world.reaper()
    wait_for(lambda: doctor() == (0, []), "a clean bill")

    world.policy(requests={"mode": "warn"})
    world.workload("Deployment", "legacy", {"replicas": 0}, limits={"tencent.com/vcuda-core": 150})
    world.policy(exempt={"namespaces": ["kube-system"]})
    world.node("old", scenario="no-profiling")
    world.pod("unseen", node=world.node("down", scenario="down").name)
    world.verdict("unseen", "NoTelemetry")
    world.sweeps(10)
    code, problems = doctor()
    assert code == 1
    for words in (
        "-down): it answers 503",
        "it lacks engine",
        f"(NoTelemetry): {world.namespace}/unseen",
        "deployment/legacy would be denied",
        "use 100 or 200",
        "does not exempt",
    ):
        assert any(words in problem for problem in problems), (words, problems)


@pytest.mark.parametrize(
    "arguments", [["status"], ["doctor"], ["dashboard"], ["restore", "job/x"], ["reaper"]], ids=str
)
def test_with_no_cluster_a_command_says_so_in_one_line(arguments):
    result = cli(*arguments)
    assert (result.returncode, result.stderr.count("\n"), "no usable cluster" in result.stderr) == (2, 1, True)


def test_a_cluster_that_does_not_answer_is_named(sandbox):
    server = f"https://127.0.0.1:{free_port()}"
    result = cli(
        "--kubeconfig",
        sandbox.plane.write_kubeconfig("nowhere", "token", server=server),
        "status",
        "--context",
        "sandbox",
    )
    assert (result.returncode, result.stderr.count("\n"), f"cannot reach the cluster at {server}" in result.stderr) == (
        2,
        1,
        True,
    )


def test_an_absurd_amount_that_got_past_the_webhook_breaks_no_command_and_no_edit(world):
    world.policy(exempt={"namespaces": [world.namespace]})
    absurd = {"nvidia.com/gpu": "1e40"}
    world.node()
    world.pod("absurd", absurd, annotations={POD_DEVICES: "{}", "gpu-fraction": "0.5"})
    job = world.workload("Job", "absurd", {"suspend": True}, limits=absurd)
    world.pod("plain")
    world.running("plain")
    world.policy()

    assert [pod["name"] for pod in status(world)["pods"]] == ["plain"]
    assert "job/absurd would be denied" in world.cli("doctor").stdout
    assert world.annotate(job, "note", "kept")["metadata"]["annotations"]["note"] == "kept"


def test_explain_covers_a_namespace_a_hang_and_a_kind_that_the_reaper_does_not_know(world):
    custom_kinds.install(world.api)
    mail = {"format": "email", "urlKey": "smtp", "from": "gpus@example.com"}
    world.policy(contacts={"domains": ["example.com"]}, notify=[mail], telemetry={"interval": "250ms"})
    world.node()
    world.workload("Deployment", "lab")
    world.pod("stuck", activity="hung", annotations={names.NOTIFY: "team"})
    studio = world.create(custom_kinds.custom(world, "studios", "s"))
    flow = world.create(owned_by(studio, custom_kinds.custom(world, "workflows", "w")))
    world.workload("Deployment", "deep", owner=flow)
    world.reaper()
    user = world.user()
    world.event("lab", "GPUReclaimed")
    world.event("stuck", "GPUSuspectedHang")
    world.sweeps(10)

    for kubeconfig in (None, user):
        result = world.cli("explain", "-n", world.namespace, "-o", "json", kubeconfig=kubeconfig)
        found = {workload["name"]: workload for workload in json.loads(result.stdout)["workloads"]}
        assert found.keys() == {"lab", "stuck", "w"}
        assert found["lab"]["reclaimed"]["restore"].endswith("deployment/lab")
        assert (found["stuck"]["pods"][0]["verdict"], "team" in found["stuck"]["told"]) == ("SuspectedHang", True)
        assert "it may hang" in found["stuck"]["pods"][0]["message"]
    assert "UnsupportedOwner" in world.cli("explain", "studio/s", kubeconfig=user).stdout
