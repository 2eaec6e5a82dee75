"""The demo's last two steps: a server lends its GPU, and the report accounts for every hour."""

import json
import math
import subprocess

import typer

from bailiff.kube.objects import Json, dig
from bailiff.kube.resources import EVENTS
from bailiff.times import HOUR
from bailiffctl.output import say
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.cluster import Sandbox
from bailiffctl.sandbox.gpus import SimulatedNode
from bailiffctl.sandbox.narration import INDENT, NAMESPACE, expect, step
from bailiffctl.sandbox.processes import clean_environment, wait_for
from bailiffctl.sandbox.services import COMMAND

SERVING = "serving"
_LEDGER_LAG = 0.15  # of the whole: it starts and ends each pod at a sweep


class LoanStory:
    def __init__(self, sandbox: Sandbox) -> None:
        self._api = sandbox.api
        sandbox.add_node(SimulatedNode("gpu-e", cards=1, model="NVIDIA-H100-80GB-HBM3"))
        self._api.create(manifests.plain("Namespace", SERVING))
        self._server = self._api.create(manifests.workload("Deployment", manifests.pod(SERVING, "model", node="gpu-e")))

    def tell(self) -> None:
        api = self._api
        step("6. An idle server lends its GPU only when it is needed, and comes back by itself")
        self._show("GPUIdle")
        expect(dig(api.get(self._server), "spec", "replicas") == 1, "the server went although nobody waited")
        borrower = api.create(manifests.pod(NAMESPACE, "borrower", node="gpu-e", activity="busy"))
        say("Pod borrower now waits for that GPU.", lead=INDENT)
        self._show("GPUReclaimed")
        wait_for(lambda: dig(api.get(borrower), "status", "phase") == "Running", "the borrower to run")
        api.delete(borrower)
        say("Pod borrower gets it, runs and ends.", lead=INDENT)
        self._show("GPURestored")
        wait_for(lambda: dig(api.get(self._server), "status", "readyReplicas") == 1, "the server to be back")

    def _show(self, reason: str) -> None:
        selector = f"reason={reason},involvedObject.name=model"
        event = wait_for(lambda: self._api.list(EVENTS, SERVING, fieldSelector=selector), f"the Event {reason}", 120)[0]
        say(f"deployment/model: {event['message']}", lead=f"{INDENT}{event['firstTimestamp'][11:19]} {reason:<13}")


def tell_report(sandbox: Sandbox) -> None:
    def report(*arguments: str) -> str:
        env = clean_environment() | {"KUBECONFIG": str(sandbox.plane.kubeconfig)}
        return subprocess.run([*COMMAND, "report", *arguments], env=env, capture_output=True, text=True).stdout

    def hours() -> Json:
        found: Json = json.loads(report("-o", "json"))["total"]["hours"]
        return found

    step("7. gpu-bailiff report accounts for every GPU-hour")
    earlier, before = sandbox.kubelets.gpu_seconds() / HOUR, hours()
    now = wait_for(lambda: later if (later := hours()) != before else None, "the ledger's next write")
    held = sandbox.kubelets.gpu_seconds() / HOUR
    typer.echo(report())
    states = sum(now[state] for state in ("busy", "idle", "starting", "unknown"))
    expect(math.isclose(states, now["held"], rel_tol=1e-4), "the states do not add up to the hours held")
    agrees = (1 - _LEDGER_LAG) * earlier <= now["held"] <= (1 + _LEDGER_LAG) * held
    expect(agrees, f"the ledger has {now['held']} hours of {held}")
    say(f"Its states add up to {60 * states:.1f} GPU-minutes. By the kubelets' own count, pods held {60 * held:.1f}.")
