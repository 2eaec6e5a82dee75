"""The account stage's CPU and memory, and the ledger's size, at 10,000 GPUs and 2,000 owners. Needs no cluster."""

import math
import random
import string
import time
import tracemalloc

from msgspec.structs import replace

from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.account import archive, sheet
from reaper.account.sheet import Figure, Payer
from reaper.judge.attribution import NodeEvidence
from reaper.judge.devices import Device
from reaper.model.readings import Reading, Signal
from reaper.model.reasons import Reason
from reaper.tell import metrics
from tests.support.office import Office

GPUS, OWNERS, DAYS = 10_000, 2000, 400
MODELS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB", "NVIDIA-L40S")
noise = random.Random(1)


def owners() -> list[Payer]:
    """With names of random letters, which compress worse than real ones."""
    names = ("".join(noise.choices(string.ascii_lowercase, k=12)) for _ in range(OWNERS))
    return [Payer(f"project-{n % 200}", f"{name}@example.com", f"team-{n % 50}", "") for n, name in enumerate(names)]


def size(models: int) -> None:
    """Each owner has hours in every state, on this many models, every day."""
    day, most = sheet.Sheet(), 2 * GPUS * 86400 / OWNERS / models / 6
    for payer in owners():
        for model in MODELS[:models]:
            day.add({(payer._replace(model=model), figure): noise.random() * most for figure in list(Figure)[:6]})
    packed = sheet.pack(day)
    whole = len(sheet.unpack(packed).rows) == len(day.rows)
    per_page = archive.PAGE_BYTES // len(packed)
    print(
        f"{models} models each: {len(packed) / 1024:.0f} KiB a day, {DAYS * len(packed) / 2**20:.0f} MiB in "
        f"{math.ceil(DAYS / per_page)} pages for {DAYS} days; room for {per_page * archive.PAGES} days; whole: {whole}"
    )


def sweeps(sliced: bool) -> None:
    """Half the pods are idle. With slices in the cluster, every other one is Oversized."""
    with Office("findings: {after: 1m}\naccounts: {teamLabel: team}") as office:
        payers, readings = owners(), []
        for index in range(GPUS):
            (namespace, owner, team, _), name = payers[index % OWNERS], f"{noise.getrandbits(64):016x}"
            state, model = Reason.BUSY if index % 2 else Reason.IDLE, MODELS[index // OWNERS % 2]
            office.add(name, state, namespace=namespace, owner=owner, model=model, labels={"team": team})
            workload, clock = office.workloads[name], office.evidence.clocks[name]
            holder, node = workload.members[0].holder, f"node-{index // 8}"
            holder = holder._replace(pod=replace(holder.pod, spec=replace(holder.pod.spec, node_name=node)))
            office.workloads[name] = workload._replace(members=(workload.members[0]._replace(holder=holder),))
            clock.own, clock.busy_at = frozenset([name]), math.inf if index % 2 else 0
            readings.append(Device(Reading(node, name, 0, {Signal.MEMORY: 6000, Signal.UTILIZATION: 9}), state))
            own = readings[index // 8 * 8 :]
            office.evidence.nodes[node] = NodeEvidence(own, frozenset(device.reading.device for device in own))
        if sliced:
            office.node(SimulatedNode("sliced", 1, instances=7))
        tracemalloc.start()
        office.run(3 * 30)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        told = {f"{name[:13]} Oversized": office.now for name in office.workloads if sliced}
        office.keeper._publisher._told |= told
        began = time.process_time()
        office.run(10 * 30)
        each = (time.process_time() - began) / 10
        began = time.process_time()
        metrics.count_fleet(office.workloads.values(), office.evidence.clocks, [], 30)
        gauges = time.process_time() - began
    print(
        f"{len(office.findings())} findings: {1000 * each:.0f} ms a sweep, writes and {1000 * gauges:.0f} ms for "
        f"the gauges included; {kept / 1e6:.1f} MB kept, {peak / 1e6:.1f} MB at the peak"
    )


if __name__ == "__main__":
    for models in (1, 2, 3):
        size(models)
    sweeps(sliced=False)
    sweeps(sliced=True)
