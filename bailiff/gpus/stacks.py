"""The resource and annotation names of each GPU stack."""

import re
from enum import StrEnum
from functools import lru_cache

from bailiff.kube.objects import Container, EnvVar, Quantities
from bailiff.policy.model import Requests
from bailiff.quantities import Amount, parse_quantity


class Stack(StrEnum):
    NVIDIA = "nvidia"
    VCUDA = "vcuda"
    VOLCANO_SHARE = "volcano-share"
    VOLCANO_NUMBER = "volcano-number"
    VOLCANO_VGPU = "volcano-vgpu"
    HAMI = "hami"
    KAI = "kai"
    AMD = "amd"
    DRA = "dra"
    OTHER = "other"


NVIDIA_GPU = "nvidia.com/gpu"
NVIDIA_SHARED = "nvidia.com/gpu.shared"
VCUDA_CORE = "tencent.com/vcuda-core"
VCUDA_MEMORY = "tencent.com/vcuda-memory"
VCUDA_CORE_LIMIT = "tencent.com/vcuda-core-limit"
VOLCANO_MEMORY = "volcano.sh/gpu-memory"
VOLCANO_NUMBER = "volcano.sh/gpu-number"
VGPU_NUMBER = "volcano.sh/vgpu-number"
VGPU_MEMORY = "volcano.sh/vgpu-memory"
VGPU_PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
VGPU_CORES = "volcano.sh/vgpu-cores"
HAMI_MEMORY = "nvidia.com/gpumem"
HAMI_PERCENTAGE = "nvidia.com/gpumem-percentage"
HAMI_CORES = "nvidia.com/gpucores"
AMD_GPU = "amd.com/gpu"
KAI_FRACTION = "gpu-fraction"
KAI_MEMORY = "gpu-memory"
KAI_DEVICES = "gpu-fraction-num-devices"
KAI_CONTAINER = "gpu-fraction-container-name"
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"

VCUDA_UNIT_MIB = 256
MEMORY_BY_STACK: dict[str, str] = {
    Stack.VCUDA: VCUDA_MEMORY,
    Stack.VOLCANO_SHARE: VOLCANO_MEMORY,
    Stack.VOLCANO_VGPU: VGPU_MEMORY,
    Stack.HAMI: HAMI_MEMORY,
}
MEMORY_RESOURCES = tuple(MEMORY_BY_STACK.values())

# k8s/chart/templates/_match.tpl says the same in CEL; a test keeps the two in step.
RESOURCES = {
    NVIDIA_GPU: Stack.NVIDIA,
    NVIDIA_SHARED: Stack.NVIDIA,
    VCUDA_CORE: Stack.VCUDA,
    VCUDA_MEMORY: Stack.VCUDA,
    VOLCANO_MEMORY: Stack.VOLCANO_SHARE,
    VOLCANO_NUMBER: Stack.VOLCANO_NUMBER,
    **dict.fromkeys([VGPU_NUMBER, VGPU_MEMORY, VGPU_PERCENTAGE, VGPU_CORES], Stack.VOLCANO_VGPU),
    **dict.fromkeys([HAMI_MEMORY, HAMI_PERCENTAGE, HAMI_CORES], Stack.HAMI),
    AMD_GPU: Stack.AMD,
    "deviceclass.resource.kubernetes.io/gpu.nvidia.com": Stack.NVIDIA,
    "deviceclass.resource.kubernetes.io/mig.nvidia.com": Stack.NVIDIA,
}
MIG = re.compile(r"nvidia\.com/mig-(?:[0-9]c\.)?([0-9])g\.([0-9]{1,4})gb.*")
AMD_PARTITION = re.compile(r"amd\.com/([sdtqc])px_nps[0-9]")

WHOLE_DEVICE_STACKS = frozenset([Stack.NVIDIA, Stack.AMD, Stack.OTHER, Stack.VOLCANO_NUMBER])
VOLCANO_STACKS = (Stack.VOLCANO_SHARE, Stack.VOLCANO_NUMBER, Stack.VOLCANO_VGPU)
_SCHEDULERS: dict[str, str] = {
    Stack.HAMI: "hami-scheduler",
    Stack.KAI: "kai-scheduler",
    **dict.fromkeys(VOLCANO_STACKS, "volcano"),
}

Amounts = dict[str, Amount]


@lru_cache(maxsize=1024)
def stack_of(resource: str, extra_resources: tuple[str, ...] = ()) -> Stack | None:
    if resource in RESOURCES:
        return RESOURCES[resource]
    if MIG.fullmatch(resource):
        return Stack.NVIDIA
    if AMD_PARTITION.fullmatch(resource):
        return Stack.AMD
    return Stack.OTHER if resource in extra_resources else None


def gpu_amounts(quantities: Quantities, extra_resources: tuple[str, ...]) -> Amounts:
    """The GPU resources that are not zero. Raises ValueError."""
    return {
        name: amount
        for name, value in quantities.items()
        if "/" in name and stack_of(name, extra_resources) and (amount := parse_quantity(value))
    }


def container_amounts(container: Container, extra_resources: tuple[str, ...]) -> Amounts:
    """Limits first: only on pods does Kubernetes copy a limit to the request."""
    return gpu_amounts(container.resources.requests | container.resources.limits, extra_resources)


def is_replica(resource: str, requests: Requests) -> bool:
    """Whether it counts turns on a card, under time-slicing or MPS."""
    return resource.endswith(".shared") or (resource == NVIDIA_GPU and requests.sharing in ("time-slicing", "mps"))


def names_devices(variable: EnvVar) -> bool:
    return bool(variable.value_from) or variable.value not in ("", "void", "none")


def exposes_devices(container: Container) -> bool:
    for variable in container.env:
        if variable.name == VISIBLE_DEVICES and names_devices(variable):
            return True
    return False


def mib_per_unit(resource: str, requests: Requests) -> int:
    return VCUDA_UNIT_MIB if resource == VCUDA_MEMORY else requests.memory_factor


def scheduler_of(stack: str, requests: Requests) -> str | None:
    """The scheduler that a stack's pods need, if any."""
    usual = _SCHEDULERS.get(stack)
    renamed = requests.scheduler_name if requests.sharing in (stack, "none") else None
    return (renamed or usual) if usual else None
