"""The page of ROCm's device-metrics-exporter for simulated MI300X cards. Only their idle power is from captures."""

from statistics import fmean

from bailiff.kube.objects import Json
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import AMD_MODES, Gpu, Row, SimulatedNode

NAMESPACE, PORT = "kube-amd-gpu", 5000
_OF_THE_CARD = (
    "gpu_power_usage",
    "gpu_package_power",
    "gpu_energy_consumed",
    "gpu_gfx_activity",
    "gpu_umc_activity",
    "pcie_bandwidth",
)
NAMES = (*_OF_THE_CARD, "gpu_used_vram", "gpu_total_vram", "gpu_gfx_busy_instantaneous", "gpu_vcn_busy_instantaneous")
_ENGINES = 8  # on a card
_POWER = 2.5  # times that of the simulated NVIDIA card


def exporter_pod(node: SimulatedNode) -> Json:
    labels = {"app.kubernetes.io/name": "metrics-exporter"}
    return manifests.pod(NAMESPACE, f"metrics-exporter-{node.name}", {}, labels=labels, nodeName=node.name)


def rows(node: SimulatedNode, now: float) -> list[Row]:
    found, partitions = [], node.instances or 1
    for number, gpu in enumerate(node.gpus):
        labels = {
            "card_model": "102-G30211-00",
            "gpu_compute_partition_type": AMD_MODES[node.instances],
            "gpu_id": str(number),
            "gpu_memory_partition_type": "nps1",
            "gpu_partition_id": str(number % partitions),
            "gpu_uuid": f"{gpu.card[4:]}-{number}",
            "hostname": node.name,
            "serial_number": gpu.card[-12:],
        } | dict.fromkeys(("container", "namespace", "pod"), "")
        for tenant in gpu.tenants[-1:]:
            labels |= {"container": tenant.container, "namespace": tenant.namespace, "pod": tenant.pod}
        values = {"gpu_power_usage": 0.0} if number % partitions else _card_values(gpu, node, now)
        values |= {"gpu_used_vram": 9000 if gpu.tenants else 283, "gpu_total_vram": 196592 // partitions}
        found += [Row(labels, values), Row(labels | {"xcc_index": "0"}, {"gpu_vcn_busy_instantaneous": 0})]
        # A small kernel leaves the later engines empty.
        found += [
            Row(
                labels | {"xcc_index": str(engine)}, {"gpu_gfx_busy_instantaneous": gpu.load.utilization * (engine < 2)}
            )
            for engine in range(_ENGINES // partitions)
        ]
    return found


def _card_values(gpu: Gpu, node: SimulatedNode, now: float) -> dict[str, float]:
    meter, loads = gpu.read_meter(node, now), [other.load for other in node.gpus if other.card == gpu.card]
    watts, microjoules = round(_POWER * meter.watts), int(_POWER * 1000 * meter.millijoules)
    graphics, memory = fmean(load.utilization for load in loads), fmean(100 * load.dram for load in loads)
    figures = (watts, watts, microjoules, round(graphics), int(memory), node.random.randint(10, 30))
    return dict(zip(_OF_THE_CARD, figures, strict=True))
