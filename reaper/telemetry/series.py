"""What metric names and labels mean, across exporter versions and sharing stacks."""

from collections.abc import Mapping
from typing import NamedTuple

from bailiff.quantities import MIB
from reaper.telemetry.readings import PodLabel, Reading, Signal


class Metric(NamedTuple):
    signal: Signal
    ceiling: float  # anything above is a sentinel or garbage
    scale: float = 1
    per_container: bool = False


_PERCENT, _RATIO = 100, 8  # SM activity can pass 1 under MIG
_DCGM = {
    Metric(Signal.UTILIZATION, _PERCENT): "DEV_GPU_UTIL DEV_GPU_UTIL_RATIO dcgm_gpu_utilization",
    Metric(Signal.ENCODER, _PERCENT): "DEV_ENC_UTIL dcgm_enc_utilization",
    Metric(Signal.DECODER, _PERCENT): "DEV_DEC_UTIL dcgm_dec_utilization",
    Metric(Signal.MEMORY_COPY, _PERCENT): "DEV_MEM_COPY_UTIL dcgm_mem_copy_utilization",
    Metric(Signal.ENGINE, _RATIO): "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO",
    Metric(Signal.SM, _RATIO): "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO",
    Metric(Signal.TENSOR, _RATIO): "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO",
    Metric(Signal.DRAM, _RATIO): "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO",
    Metric(Signal.PCIE_TX, 1e13): "PROF_PCIE_TX_BYTES",
    Metric(Signal.PCIE_RX, 1e13): "PROF_PCIE_RX_BYTES",
    Metric(Signal.NVLINK_TX, 1e13): "PROF_NVLINK_TX_BYTES",
    Metric(Signal.NVLINK_RX, 1e13): "PROF_NVLINK_RX_BYTES",
    Metric(Signal.NVLINK, 1e8, 1e6): "DEV_NVLINK_BANDWIDTH_TOTAL DEV_NVLINK_THROUGHPUT_TOTAL",
    Metric(Signal.SM_CYCLES, 9e18): "PROF_SM_CYCLES_ACTIVE_TOTAL",
    Metric(Signal.PCIE_TX_TOTAL, 9e18): "PROF_PCIE_TX_BYTES_TOTAL",
    Metric(Signal.PCIE_RX_TOTAL, 9e18): "PROF_PCIE_RX_BYTES_TOTAL",
    Metric(Signal.MEMORY, 1e8): "DEV_FB_USED dcgm_fb_used",
    Metric(Signal.POWER, 1e5): "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS dcgm_power_usage",
    Metric(Signal.ENERGY, 1e17, 1e-3): "DEV_TOTAL_ENERGY_CONSUMPTION dcgm_total_energy_consumption",  # to joules
}
_CONTAINER = {
    # vcuda sums over a container's processes, so its percentage may pass 100.
    Metric(Signal.UTILIZATION, 1e4, 1, True): "container_gpu_utilization",
    Metric(Signal.MEMORY, 1e8, 1, True): "container_gpu_memory_total",
    Metric(
        Signal.UTILIZATION, 1e3, 1, True
    ): "hami_container_device_utilization_ratio Device_utilization_desc_of_container",
    Metric(Signal.MEMORY, 1e14, 1 / MIB, True): "hami_vgpu_memory_used_bytes vGPU_device_memory_usage_in_bytes",
    Metric(
        Signal.LAST_KERNEL, 1e10, 1, True
    ): "hami_container_last_kernel_elapsed_seconds Device_last_kernel_of_container",
}
METRICS = {
    spelling: metric
    for metric, names in (_DCGM | _CONTAINER).items()
    for name in names.split()
    for full in [f"DCGM_FI_{name}" if name.startswith(("DEV_", "PROF_")) else name]
    for spelling in (full, full.lower())  # some pipelines lower-case every name
}
# DCGM's "blank" markers that lie below a metric's ceiling.
_SENTINELS = frozenset(float(base + offset) for base in (2147483632, 140737488355328) for offset in range(4))
# Each label that can name a pod, with those that can name its namespace; the likeliest first.
_ANY_NAMESPACE = ("exported_namespace", "pod_namespace", "podnamespace", "namespace")
_POD_SCHEMES = {
    "exported_pod": _ANY_NAMESPACE,
    "exported_pod_name": ("exported_pod_namespace", *_ANY_NAMESPACE),
    "pod_name": ("pod_namespace", *_ANY_NAMESPACE),
    "podname": ("podnamespace", *_ANY_NAMESPACE),
    "pod": ("exported_namespace", "namespace", *_ANY_NAMESPACE),
}
_RENAMED = {"pod": "exported_pod", "pod_name": "exported_pod_name"}


class Row(NamedTuple):
    """What a series' labels say."""

    device: str
    card: str
    pod: PodLabel | None
    claimed_as: str
    model: str
    scheme: str
    other_pods: tuple[PodLabel, ...] = ()
    places: tuple[str, ...] = ()


def read_labels(raw: Mapping[str, str], *, per_container: bool) -> Row | None:
    """None for a series that is about no one device."""
    labels = {key.lower(): value for key, value in raw.items() if value}

    def first(*keys: str) -> str:
        for key in keys:
            if key in labels:
                return labels[key]
        return ""

    # Where Prometheus has renamed a clashing label to exported_*, the plain one describes the exporter itself.
    schemes = [key for key in _POD_SCHEMES if key in labels and _RENAMED.get(key) not in labels]
    if len(schemes) > 1:  # the first is the best guess, for readers that do not know the node's holders
        schemes.sort(key=lambda key: "dcgm-exporter" in labels[key])
    uid = first("exported_pod_uid", "pod_uid")
    pods = tuple([PodLabel(first(*_POD_SCHEMES[key]), labels[key], uid) for key in schemes])
    pod, scheme = (pods[0], schemes[0]) if pods else (None, "")
    if per_container:
        if pod is None:
            return None
        container = first("exported_container", "container_name", "ctrname", "container")
        names = "/".join(f"{each.namespace}/{each.name}" for each in pods)
        device = f"{names}/{container}/{first('vdevice_index', 'vdeviceid')}"
        # vcuda has a row for each card and one for their total, which is the highest and so the one that counts.
        place = first("device_uuid", "deviceuuid", "gpu", "gpu_memory").lower()
        return Row(device, "", pod, "", "", scheme, pods[1:], () if place in ("", "total") else (place,))
    if not (card := first("uuid", "gpu_uuid").lower()):
        return None
    device = f"{card}/{labels['gpu_i_id']}" if "gpu_i_id" in labels else card
    claimed_as = f"{first('dra_pool_name')}/{labels['dra_device_name']}" if "dra_device_name" in labels else ""
    places = (card, f"gpu{labels['gpu']}") if "gpu" in labels else (card,)
    return Row(device, card, pod, claimed_as, first("modelname", "model_name"), scheme, pods[1:], places)


class Assembler:
    """Gathers series into readings."""

    def __init__(self) -> None:
        self._readings: dict[tuple[float, str, str], Reading] = {}

    def reading(self, node: str, row: Row, at: float) -> Reading:
        reading = self._readings.get((at, node, row.device))
        if reading is None:
            reading = self._readings[at, node, row.device] = Reading(
                node, row.device, at, {}, row.card, model=row.model, places=row.places
            )
        elif row.places != reading.places:
            reading.places = tuple(dict.fromkeys(reading.places + row.places))
        if row.other_pods:
            reading.other_pods = tuple(dict.fromkeys(reading.other_pods + row.other_pods))
        if row.pod and row.pod not in reading.pods:
            reading.pods += (row.pod,)
            reading.scheme = row.scheme
        reading.claimed_as = reading.claimed_as or row.claimed_as
        return reading

    def readings(self) -> list[Reading]:
        return sorted(self._readings.values(), key=lambda reading: reading.at)


def add_value(reading: Reading, metric: Metric, value: float) -> None:
    """Where several rows describe one device, as they do for its sharers, the highest counts."""
    signal, ceiling, scale, _ = metric
    if not 0 <= value <= ceiling or value in _SENTINELS:  # NaN fails the comparison
        reading.invalid += (signal,)
    elif value * scale >= reading.values.get(signal, 0):
        reading.values[signal] = value * scale
