"""The webhook's rate, its cost to creating a pod, and its memory."""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import httpx

from bailiff.kube.objects import Json
from bailiff.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from bailiffctl.sandbox.cluster import Sandbox
from bailiffctl.sandbox.gpus import SimulatedNode
from bailiffctl.sandbox.processes import Process, own_address, wait_for
from bailiffctl.sandbox.services import Service
from bench.baselines import PORT
from bench.pods import realistic_pod
from bench.report import note, report

ROUNDS, CREATIONS = 5, 100
RATE_ROUNDS, SECONDS = 21, 1  # many short turns, as a shared machine changes speed every few seconds
LEAST_RATIOS = {"constant": 0.3, "kopf": 5}  # to the rates of the servers in baselines.py
ADMISSIONS = "gpu_bailiff_admissions_total"


def run() -> None:
    if not shutil.which("wrk"):
        sys.exit("the admission benchmark needs wrk on PATH")
    with Sandbox(controllers=False) as sandbox:
        sandbox.install()
        sandbox.api.create(SimulatedNode("gpu", address="127.0.0.1").manifest())
        webhook = sandbox.start("webhook")
        webhook.wait_until_ready()
        sandbox.wait_until_admitting()
        _rates(sandbox)
        _creation(sandbox, webhook)
        megabytes = webhook.metric("process_resident_memory_bytes") / 1e6
        note("webhook memory after all this", f"{megabytes:.0f} MB")


def _review(pod: Json) -> bytes:
    request = {
        "uid": "1",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "namespace": "default",
        "operation": "CREATE",
        "userInfo": {"username": "admin"},
        "object": pod,
        "dryRun": False,
    }
    return json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).encode()


def _rates(sandbox: Sandbox) -> None:
    body = _review(realistic_pod("default", "p"))
    script = sandbox.folder / "post.lua"
    script.write_text(
        f'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\nwrk.body = [==[{body.decode()}]==]'
    )
    urls = {hook: f"https://{sandbox.service_address}:{sandbox.service_port}/{hook}" for hook in ("mutate", "validate")}
    for name in LEAST_RATIOS:
        host = own_address()
        command = [sys.executable, "-m", "bench.baselines", name, host, str(sandbox.folder)]
        env = {"KUBECONFIG": str(sandbox.plane.kubeconfig)}
        sandbox.plane.processes[name] = Process(command, sandbox.folder / f"{name}.log", env)
        urls[name] = f"https://{host}:{PORT}/mutate"
    for name, url in urls.items():
        wait_for(
            lambda name=name, url=url: _answers(url, body, patches=name in ("mutate", "kopf")),
            f"{name} to answer rightly",
        )

    rounds = [{name: _rate(url, script) for name, url in urls.items()} for _ in range(RATE_ROUNDS)]
    rates = {name: median(each[name] for each in rounds) for name in urls}
    for hook in ("mutate", "validate"):
        for baseline, least in LEAST_RATIOS.items():
            ratio = median(each[hook] / each[baseline] for each in rounds)
            figures = f"{rates[hook]:.0f}/s against {rates[baseline]:.0f}/s, ratio {ratio:.2f}"
            report(f"/{hook} ({len(body)} bytes) and {baseline}", figures, f"at least {least}", ratio >= least)


def _answers(url: str, body: bytes, *, patches: bool) -> bool:
    try:
        answer = httpx.post(
            url, content=body, headers={"Content-Type": "application/json"}, verify=False, trust_env=False
        )
    except httpx.TransportError:
        return False
    return answer.is_success and patches == ("patch" in answer.json().get("response", {}))


def _rate(url: str, script: Path) -> float:
    command = ["wrk", "-t1", "-c16", f"-d{SECONDS}s", "-s", str(script), url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(output)
    return float(re.findall(r"Requests/sec:\s+(\S+)", output)[0])


def _creation(sandbox: Sandbox, webhook: Service) -> None:
    api, names = sandbox.api, (f"pod-{n}" for n in range(10**6))

    def create(gpus: int = 1) -> float:
        pod = realistic_pod("default", next(names), gpus)
        started = time.perf_counter()
        api.create(pod)
        return time.perf_counter() - started

    def reaches_the_webhook() -> bool:
        before = webhook.metric(ADMISSIONS)
        create()
        return webhook.metric(ADMISSIONS) > before

    hooked, bare, others, bare_others = [], [], [], []
    calls, deciding = 0.0, webhook.metric("gpu_bailiff_admission_seconds_sum")
    for _ in range(ROUNDS):
        hooked += [create() for _ in range(CREATIONS)]
        before = webhook.metric(ADMISSIONS)
        others += [create(gpus=0) for _ in range(CREATIONS)]
        calls += webhook.metric(ADMISSIONS) - before
        configurations = api.list(MUTATING_WEBHOOKS) + api.list(VALIDATING_WEBHOOKS)
        for configuration in configurations:
            api.delete(configuration)
        wait_for(lambda: not reaches_the_webhook(), "the hooks to go")
        bare += [create() for _ in range(CREATIONS)]
        bare_others += [create(gpus=0) for _ in range(CREATIONS)]
        for configuration in configurations:
            api.create(configuration | {"metadata": {"name": configuration["metadata"]["name"]}})
        wait_for(reaches_the_webhook, "the hooks to come back")
    deciding = (webhook.metric("gpu_bailiff_admission_seconds_sum") - deciding) / len(hooked)
    figures = f"{_compared(hooked, bare)}; our two decisions take {1000 * deciding:.2f} ms of it"
    note("creating a GPU pod, and with no webhook", figures)
    figures = f"{calls:.0f} calls to the webhook; {_compared(others, bare_others)}"
    note(f"creating {len(others)} other pods", figures)


def _compared(times: list[float], baseline: list[float]) -> str:
    ours, theirs = median(times), median(baseline)
    return f"{1000 * ours:.2f} ms against {1000 * theirs:.2f} ms, ratio {ours / theirs:.2f}"
