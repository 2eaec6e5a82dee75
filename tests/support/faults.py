"""Telemetry faults from public bug reports, and harmless oddities, each with its right outcome."""

from typing import NamedTuple

GPU, MIG = {"nvidia.com/gpu": 1}, {"nvidia.com/mig-1g.10gb": 1}
VCUDA = {"tencent.com/vcuda-core": 30, "tencent.com/vcuda-memory": 8}
HAMI = {"nvidia.com/gpu": 1, "nvidia.com/gpucores": 30}
SLICED = {"cards": 1, "resources": {"nvidia.com/gpu": 4}, "labels": {"nvidia.com/gpu.replicas": "4"}}
MPS = {
    "resources": {"nvidia.com/gpu": 4},
    "labels": {"nvidia.com/gpu.replicas": "2", "nvidia.com/gpu.sharing-strategy": "mps"},
}
ON_MIG = {"cards": 1, "instances": 2}
ON_VCUDA = {"cards": 1, "resources": {"tencent.com/vcuda-core": 100, "tencent.com/vcuda-memory": 64}}
ON_HAMI = {
    "cards": 1,
    "resources": {"nvidia.com/gpu": 10, "nvidia.com/gpucores": 100},
    "labels": {"nvidia.com/gpu.replicas": "10"},
}


class Fault(NamedTuple):
    name: str
    scenario: str
    pods: str  # for each pod, activity=outcome
    node: dict = {}
    limits: dict = GPU
    sets_in: bool = False  # the exporter is healthy at first

    def expected(self):
        return [tuple(pod.split("=")) for pod in self.pods.split()]


FAULTS = [
    Fault("noisy and holding memory", "", "idle=reclaimed busy=Busy"),
    Fault("idle mig instance beside a busy one", "", "idle=reclaimed busy=Busy", ON_MIG, MIG),
    Fault("requests between the samples", "no-profiling", "idle=reclaimed bursty=kept"),
    Fault("1.x names", "old-names", "idle=reclaimed busy=Busy"),
    Fault("dcgm 4.6 names", "new-names", "idle=reclaimed busy=Busy"),
    Fault("lower-cased pipeline", "lower-case", "idle=reclaimed busy=Busy"),
    Fault("dcgm-exporter 662", "profiling-stuck-at-zero", "busy=Busy idle=reclaimed", sets_in=True),
    Fault("gpu-monitoring-tools 189", "activity-stuck-at-zero", "busy=Contradiction", sets_in=True),
    Fault("dcgm-exporter 568", "wrong-gpu", "busy=Unattributed idle=Unattributed", MPS),
    Fault("mps on an idle node", "wrong-gpu", "idle=reclaimed idle=reclaimed", MPS),
    Fault("dcgm-exporter 216", "mig-utilization-zero", "busy=Busy idle=reclaimed", ON_MIG, MIG),
    Fault("dcgm-exporter 430", "no-spot-fields", "busy=Busy idle=reclaimed"),
    Fault("dcgm-exporter 430 without profiling", "no-activity-fields", "busy=InvalidReading"),
    Fault("gpu-monitoring-tools 188", "frozen", "idle=Frozen busy=Frozen"),
    Fault("dcgm-exporter 164", "utilization-vanishes-on-some", "idle=SignalLost idle=reclaimed", sets_in=True),
    Fault("a gpu vanishes", "gpu-missing", "idle=NoTelemetry idle=reclaimed"),
    Fault("dcgm-exporter 68 and dcgm 138", "profiling-understates", "light=Busy idle=reclaimed", ON_MIG, MIG),
    Fault("dcgm-exporter 635 and 571", "no-profiling", "idle=SignalLost busy=Busy", sets_in=True),
    Fault("dcgm-exporter 507", "no-profiling-on-some", "busy=InvalidReading idle=reclaimed", ON_MIG, MIG),
    Fault("dcgm-exporter 307", "", "busy=Unattributed idle=SharedDevice", SLICED),
    Fault("dcgm-exporter 340", "label-moves", "busy=SharedDevice idle=SharedDevice", SLICED),
    Fault("dcgm-exporter 587", "every-sharer", "busy=SharedDevice idle=SharedDevice", SLICED),
    Fault("sharers of an idle card", "", "idle=reclaimed idle=reclaimed", SLICED),
    Fault("per-process lookup fails", "pid-lookup-fails", "busy=SharedDevice", SLICED),
    Fault("dcgm-exporter 27", "names-the-exporter", "busy=Unattributed idle=Unattributed"),
    Fault("dcgm-exporter 577", "no-pod-labels", "busy=Unattributed idle=Unattributed", ON_MIG, MIG),
    Fault("dcgm-exporter 342", "labels-flicker", "busy=Busy"),
    Fault("hami 112", "no-pod-labels", "busy=Unattributed idle=Unattributed", ON_HAMI, HAMI),
    Fault("hami's monitor", "", "busy=Busy idle=reclaimed bursty=Busy", ON_HAMI | {"monitor": "hami"}, HAMI),
    Fault("hami's old names", "", "busy=Busy idle=reclaimed", ON_HAMI | {"monitor": "hami-old"}, HAMI),
    Fault("gpu-manager's metrics", "", "busy=Busy idle=reclaimed", ON_VCUDA | {"monitor": "vcuda"}, VCUDA),
    Fault("go-dcgm 75", "utilization-out-of-range", "idle=InvalidReading busy=Busy"),
    Fault("blanks printed", "blank-values", "busy=InvalidReading"),
    Fault("not a number", "not-a-number", "busy=InvalidReading"),
    Fault("dcgm-exporter 395", "no-profiling", "idle=reclaimed busy=Busy"),
    Fault("gpu-monitoring-tools 143", "no-spot-fields", "idle=SignalLost", sets_in=True),
    Fault("horovod 3611 and marin 7344", "", "hung=Busy"),
    Fault("during a reload", "empty-page", "idle=NoTelemetry"),
    Fault("amd", "", "idle=NoTelemetry", {"resources": {"amd.com/gpu": 2}}, {"amd.com/gpu": 1}),
    *(Fault(f"exporter {how}", how, "idle=NoTelemetry") for how in ("down", "garbage")),
]
