"""`backtest` on a week of 1,000 GPUs in a real server, against replaying every sample."""

import asyncio
import json
import os
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import aiohttp

from bailiff.policy import model
from bailiff.times import HOUR
from bailiffctl.backtest import history
from bailiffctl.sandbox import servers
from bailiffctl.sandbox.gpus import SimulatedNode, Tenant
from bailiffctl.sandbox.processes import Process, clean_environment
from bailiffctl.sandbox.remote_write import encode_labels, encode_sample, send
from bailiffctl.sandbox.services import COMMAND
from bench.fleet import CARDS, NAMESPACES
from bench.report import report
from reaper.telemetry.prometheus import PrometheusClient
from reaper.telemetry.series import METRICS

NODES, SCRAPE_SECONDS, SLICE_HOURS = 125, 30, 2


def run(name: str, days: int, idle_share: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        server = servers.start(name, Path(folder) / "server")
        try:
            fill(server, 24 * days, idle_share)
            measure(server, 24 * days, idle_share)
        finally:
            server.kill()


def fill(server: servers.Server, hours: int, idle_share: float) -> None:
    """Cards that do the same in an hour share its samples, which keeps this quick."""
    start = time.time() // 1 - hours * HOUR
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


def measure(server: servers.Server, hours: int, idle_share: float) -> None:
    served = _cpu_seconds(server)
    command = [*COMMAND, "backtest", "--prometheus", server.url, "--since", f"{hours}h", "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as process:
        assert process.stdout
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    cpu, served = usage.ru_utime + usage.ru_stime, _cpu_seconds(server) - served

    started = time.process_time()
    reference = asyncio.run(_every_sample(server.url))
    baseline = (time.process_time() - started) * result["heldGpuHours"] / reference.held_gpu_hours
    report(
        f"backtest of {hours} h of {NODES * CARDS:,} GPUs, {idle_share:.0%} idle",
        f"{cpu:.1f} s of CPU (and {served:.0f} s of the server's) for {result['pods']:,} pods and "
        f"{result['draft']['reclaims']} reclaims; sample by sample {baseline:.0f} s, ratio {baseline / cpu:.1f}",
        "20 times less",
        baseline >= 20 * cpu,
    )
    peak = usage.ru_maxrss * 1024 / 1e6
    report("backtest memory", f"peak {peak:.0f} MB", "under 1 GB", peak < 1000)


async def _every_sample(url: str) -> history.Backtest:
    async with aiohttp.ClientSession() as session:
        client = PrometheusClient(session, model.Prometheus(url=url), {}, 600)
        seconds = SLICE_HOURS * HOUR
        return await history.backtest(
            client, model.Policy(), seconds, history.TIMEOUTS, lambda _: None, every_sample=True
        )


def _cpu_seconds(process: Process) -> float:
    fields = re.sub(r".*\) ", "", Path(f"/proc/{process.popen.pid}/stat").read_text()).split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
