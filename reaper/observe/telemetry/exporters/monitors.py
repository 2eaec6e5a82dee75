"""The sharing stacks' per-container monitors: vcuda's gpu-manager, and the one that HAMi and Volcano vgpu share."""

from collections.abc import Mapping

from bailiff.quantities import MIB
from reaper.model.readings import Signal
from reaper.observe.telemetry.exporters.kind import Endpoint, Identity, Kind, Metric, first, named

_VCUDA = {
    # It sums over a container's processes, so its percentage may pass 100.
    Metric(Signal.UTILIZATION, 1e4): "container_gpu_utilization",
    Metric(Signal.MEMORY, 1e8): "container_gpu_memory_total",
}
_VGPU = {
    Metric(Signal.UTILIZATION, 1e3): "hami_container_device_utilization_ratio Device_utilization_desc_of_container",
    Metric(Signal.MEMORY, 1e14, 1 / MIB): "hami_vgpu_memory_used_bytes vGPU_device_memory_usage_in_bytes",
    Metric(Signal.LAST_KERNEL, 1e10): "hami_container_last_kernel_elapsed_seconds Device_last_kernel_of_container",
}


def _identify(labels: Mapping[str, str]) -> Identity:
    container = first(labels, "exported_container", "container_name", "ctrname", "container")
    # vcuda has a row for each card and one for their total, which is the highest and so the one that counts.
    place = first(labels, "device_uuid", "deviceuuid", "gpu", "gpu_memory").lower()
    places = () if place in ("", "total") else (place,)
    return Identity(f"{container}/{first(labels, 'vdevice_index', 'vdeviceid')}", places=places)


VCUDA = Kind(
    "gpu-manager",
    lambda settings: Endpoint(settings.exporter.namespaces, settings.vcuda.selectors, settings.vcuda.port, "/metric"),
    named(_VCUDA),
    _identify,
    per_container=True,
)
VGPU = Kind(
    "vgpu-monitor",
    lambda settings: Endpoint(settings.exporter.namespaces, settings.vgpu.selectors, settings.vgpu.port),
    named(_VGPU),
    _identify,
    per_container=True,
)
