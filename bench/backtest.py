"""`backtest` on a week of 1,000 GPUs in a real server, against the first release."""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bailiff.kube.objects import Json
from bailiff.times import HOUR
from bailiffctl.sandbox import servers
from bailiffctl.sandbox.gpus import SimulatedNode, Tenant
from bailiffctl.sandbox.processes import Process, clean_environment
from bailiffctl.sandbox.remote_write import encode_labels, encode_sample, send
from bench.fleet import CARDS, NAMESPACES
from bench.release import unpack_first_release
from bench.report import report
from reaper.observe.telemetry.series import METRICS

NODES, SCRAPE_SECONDS, SLICE_HOURS = 125, 30, 8
COMPARED = "team-0"  # the namespace whose whole history the first release also replays
# The command, with history ending at a fixed time. The first release cannot read VictoriaMetrics's clock.
# It reports its own CPU time and peak memory, as the peak that `wait4` gives includes this process's at the fork.
_ENDING_AT = """
import atexit, re, sys, time
from contextlib import suppress
from bailiffctl.main import run
from reaper.telemetry.prometheus import FetchError, PrometheusClient

async def now(client, ask=PrometheusClient.now):
    with suppress(FetchError):
        await ask(client)
    return {end}

def report():
    print(time.process_time(), re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)

PrometheusClient.now = now
atexit.register(report)
run()
"""


class Run(NamedTuple):
    result: Json
    cpu: float
    megabytes: float


def run(name: str, days: int, idle_share: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        server = servers.start(name, Path(folder) / "server")
        try:
            end = time.time() // 1
            fill(server, end, 24 * days, idle_share)
            measure(server, end, 24 * days, idle_share, Path(folder))
        finally:
            server.kill()


def fill(server: servers.Server, end: float, hours: int, idle_share: float) -> None:
    """Cards that do the same in an hour share its samples, which keeps this quick."""
    start = end - hours * HOUR
    models = {activity: SimulatedNode(activity, cards=1) for activity in ("busy", "idle")}
    for activity, node in models.items():
        node.assign(Tenant("", "", "", "", activity), 1)
    nodes = [SimulatedNode(f"node-{number}", CARDS) for number in range(NODES)]
    cards = [(gpu.row(node, 0).labels, _lives(node.random, idle_share)) for node in nodes for gpu in node.gpus]
    encoded: dict[tuple[str, str], bytes] = {}
    for hour in range(hours):
        samples: dict[str, dict[str, bytes]] = {}
        for activity, node in models.items():
            moments = [start + hour * HOUR + offset for offset in range(0, int(HOUR), SCRAPE_SECONDS)]
            rows = [(at, node.gpus[0].row(node, at).values) for at in moments]
            names = rows[0][1].keys() & METRICS.keys()
            samples[activity] = {name: b"".join(encode_sample(at, row[name]) for at, row in rows) for name in names}
        series = []
        for number, (labels, lives) in enumerate(cards):
            pod, activity = next(lives)
            for name, points in samples[activity].items():
                if (pod, name) not in encoded:
                    holder = {"namespace": f"team-{number % NAMESPACES}", "pod": pod, "container": "main"}
                    encoded[pod, name] = encode_labels(labels | holder | {"__name__": name})
                series.append(encoded[pod, name] + points)
        for first in range(0, len(series), 2000):
            send(server.http, series[first : first + 2000])
    servers.wait_until_stored(server, name, start + hours * HOUR - SCRAPE_SECONDS)


def _lives(dice: random.Random, idle_share: float) -> Iterator[tuple[str, str]]:
    """One card's pod and activity, hour by hour. A pod stays about a day; some idle through half of that."""
    while True:
        pod, hours = f"pod-{dice.getrandbits(48):x}", 2 * dice.randint(3, 21)
        idle_from = dice.randint(0, hours // 2) if dice.random() < 2 * idle_share else hours
        for hour in range(hours):
            yield pod, "idle" if idle_from <= hour < idle_from + hours // 2 else "busy"


def measure(server: servers.Server, end: float, hours: int, idle_share: float, folder: Path) -> None:
    release, draft = unpack_first_release(folder / "release"), folder / "draft.yaml"
    draft.write_text(f"telemetry: {{prometheus: {{selector: {{namespace: {COMPARED}}}}}}}")
    served = _cpu_seconds(server)
    # All of it would take the first release half an hour, so its rate is taken from a slice.
    # The two run side by side, so that a machine whose speed varies slows both alike.
    with ThreadPoolExecutor() as pool:
        first_release = pool.submit(_backtest, server, end, SLICE_HOURS, release=release)
        ours, sliced = _backtest(server, end, hours), first_release.result()
    served = _cpu_seconds(server) - served
    baseline = sliced.cpu * ours.result["heldGpuHours"] / sliced.result["heldGpuHours"]
    report(
        f"backtest of {hours} h of {NODES * CARDS:,} GPUs, {idle_share:.0%} idle",
        f"{ours.cpu:.1f} s of CPU (and {served:.0f} s of the server's, for both) for {ours.result['pods']:,} pods and "
        f"{ours.result['draft']['reclaims']} reclaims; the first release {baseline:.0f} s, "
        f"ratio {baseline / ours.cpu:.1f}",
        "20 times less",
        baseline >= 20 * ours.cpu,
    )
    report("backtest memory", f"peak {ours.megabytes:.0f} MB", "under 1 GB", ours.megabytes < 1000)
    old, new = _reclaims(_backtest(server, end, hours, "--policy", str(draft), release=release)), _reclaims(ours)
    figures = f"{len(old & new)} of the first release's {len(old)} reclaims in {COMPARED}, and {len(new - old)} others"
    report("backtest verdicts", figures, "the same", bool(old) and old == new)


def _backtest(server: servers.Server, end: float, hours: int, *options: str, release: Path | None = None) -> Run:
    program = [sys.executable, "-P", "-c", _ENDING_AT.format(end=end)]
    command = [*program, "backtest", "--prometheus", server.url, "--since", f"{hours}h", "-o", "json", *options]
    environment = clean_environment() | ({"PYTHONPATH": str(release)} if release else {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    cpu, kibibytes = map(float, done.stderr.split()[-2:])
    return Run(json.loads(done.stdout), cpu, kibibytes * 1024 / 1e6)


def _reclaims(run: Run) -> set[tuple[str, str, float]]:
    return {(r["pod"], r["at"], r["gpus"]) for r in run.result["reclaims"] if r["namespace"] == COMPARED}


def _cpu_seconds(process: Process) -> float:
    fields = re.sub(r".*\) ", "", Path(f"/proc/{process.popen.pid}/stat").read_text()).split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
