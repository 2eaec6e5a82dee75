"""What a pod asks for, in cards and MiB, whatever its stack."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from bailiff.gpus import stacks as s
from bailiff.gpus.stacks import Amounts, Stack
from bailiff.kube.objects import PodSpec
from bailiff.policy.model import Requests
from bailiff.quantities import Amount

# Nodes do not advertise these: the stack's scheduler accounts for them.
_UNADVERTISED = (s.HAMI_MEMORY, s.HAMI_PERCENTAGE, s.HAMI_CORES, s.VGPU_PERCENTAGE)
MIG_SLICES = 7  # per card
_AMD_PARTITIONS = {"s": 1, "d": 2, "t": 3, "q": 4, "c": 8}


class Card(Struct, frozen=True):
    """The card that a request is measured against."""

    mib: int | None = None
    unit: float = 1  # how much of it one nvidia.com/gpu is: less under time-slicing, MPS or MIG


class Ask(Struct, frozen=True):
    """One container's request from one stack."""

    stack: Stack
    cards: float
    devices: int  # cards, MIG instances or replicas that it touches
    mib: int | None = None  # on each device
    shared: bool = False  # other pods may use the same device


def asks(amounts: Amounts, requests: Requests, card: Card) -> list[Ask]:
    found = []
    present = {s.stack_of(name, requests.extra_resources) for name in amounts}
    hami = Stack.HAMI in present or (requests.sharing == "hami" and s.NVIDIA_GPU in amounts)
    if hami:
        mib = _mib(amounts, s.HAMI_MEMORY, requests)
        percentage = 0 if mib else amounts.get(s.HAMI_PERCENTAGE, 0)  # on HAMi the amount wins
        count = int(amounts.get(s.NVIDIA_GPU, 1))
        found.append(_part(Stack.HAMI, count, mib, percentage / 100, amounts.get(s.HAMI_CORES, 0) / 100, card))
    if Stack.VOLCANO_VGPU in present:
        percentage = amounts.get(s.VGPU_PERCENTAGE, 0)
        mib = None if percentage else _mib(amounts, s.VGPU_MEMORY, requests)  # on Volcano the percentage wins
        count = int(amounts.get(s.VGPU_NUMBER, 1))
        found.append(_part(Stack.VOLCANO_VGPU, count, mib, percentage / 100, amounts.get(s.VGPU_CORES, 0) / 100, card))
    if Stack.VOLCANO_SHARE in present:
        found.append(_part(Stack.VOLCANO_SHARE, 1, _mib(amounts, s.VOLCANO_MEMORY, requests), 0, 0, card))
    if Stack.VCUDA in present:
        core = int(amounts.get(s.VCUDA_CORE, 0))
        mib = _mib(amounts, s.VCUDA_MEMORY, requests) if core < 100 else None
        found.append(Ask(Stack.VCUDA, core / 100, -(-core // 100), mib, shared=core < 100))
    for name, amount in amounts.items():
        stack = s.stack_of(name, requests.extra_resources)
        if stack and stack in s.WHOLE_DEVICE_STACKS and not (hami and name == s.NVIDIA_GPU):
            replica = s.is_replica(name, requests)
            mig = s.MIG.fullmatch(name) if name not in s.RESOURCES else None
            mib = int(mig[2]) * 1024 if mig else None
            found.append(Ask(stack, float(amount) * unit_cards(name, card), int(amount), mib, replica))
    return found


def unit_cards(resource: str, card: Card) -> float:
    """How much of a card one unit of a whole-device resource is."""
    if resource in (s.NVIDIA_GPU, s.NVIDIA_SHARED):
        return card.unit
    if mig := s.MIG.fullmatch(resource):
        return int(mig[1]) / MIG_SLICES
    if partition := s.AMD_PARTITION.fullmatch(resource):
        return 1 / _AMD_PARTITIONS[partition[1]]
    return 1


def kai_ask(annotations: Mapping[str, str], card: Card) -> Ask | None:
    """KAI reads its request from annotations. A value that it would refuse asks for nothing."""
    if s.KAI_FRACTION not in annotations and s.KAI_MEMORY not in annotations:
        return None
    fraction, mib = kai_fraction(annotations.get(s.KAI_FRACTION, "")), kai_count(annotations.get(s.KAI_MEMORY, ""))
    if not fraction and not mib:
        return None
    return _part(Stack.KAI, kai_count(annotations.get(s.KAI_DEVICES, "")) or 1, mib, fraction or 0, 0, card)


def kai_fraction(text: str) -> float | None:
    readable = re.fullmatch(r"\+?[0-9]{0,20}\.?[0-9]{1,20}([eE][+-]?[0-9]{1,2})?", text)
    return float(text) if readable and 0 < float(text) < 1 else None


def kai_count(text: str) -> int | None:
    return int(text) or None if re.fullmatch(r"[0-9]{1,18}", text) else None


def effective(spec: PodSpec, amounts: Mapping[str, float]) -> float:
    """Kubernetes' effective request, from amounts by container name.

    Init containers run one at a time, beside the sidecars listed before them.
    """
    running = peak = 0.0
    for container in spec.init_containers:
        if container.is_sidecar:
            running += amounts.get(container.name, 0)
        else:
            peak = max(peak, running + amounts.get(container.name, 0))
    for container in spec.containers:
        running += amounts.get(container.name, 0)
    return max(peak, running)


def amounts_by_container(spec: PodSpec, extra_resources: tuple[str, ...]) -> dict[str, Amounts]:
    """Of the containers that ask for a GPU resource."""
    containers = spec.containers + spec.init_containers
    return {c.name: amounts for c in containers if (amounts := s.container_amounts(c, extra_resources))}


def advertised_amounts(spec: PodSpec, by_container: Mapping[str, Amounts]) -> dict[str, float]:
    """The effective request for each GPU resource that a node must advertise to run the pod."""
    by_resource: dict[str, dict[str, float]] = {}
    for name, amounts in by_container.items():
        for resource, amount in amounts.items():
            if resource not in _UNADVERTISED and not resource.startswith("deviceclass."):
                by_resource.setdefault(resource, {})[name] = float(amount)
    return {resource: effective(spec, amounts) for resource, amounts in by_resource.items()}


class Demand(Struct, frozen=True):
    """A whole pod's request."""

    cards: float
    devices: int
    stacks: frozenset[Stack]
    shared: bool


def total_demand(spec: PodSpec, by_container: Mapping[str, list[Ask]], pod_wide: Iterable[Ask | None]) -> Demand:
    cards: dict[str, float] = {}  # by container; the empty name is the pod's own
    devices: dict[str, int] = {}
    stacks, shared = set(), False
    for name, found in (*by_container.items(), ("", filter(None, pod_wide))):
        for ask in found:
            cards[name] = cards.get(name, 0) + ask.cards
            devices[name] = devices.get(name, 0) + ask.devices
            stacks.add(ask.stack)
            shared |= ask.shared
    total_devices = int(effective(spec, devices)) + devices.get("", 0)
    return Demand(effective(spec, cards) + cards.get("", 0), total_devices, frozenset(stacks), shared)


def pod_demand(
    annotations: Mapping[str, str], spec: PodSpec, requests: Requests, card: Card, claimed: Ask | None = None
) -> Demand:
    asked = amounts_by_container(spec, requests.extra_resources)
    by_container = {name: asks(amounts, requests, card) for name, amounts in asked.items()}
    return total_demand(spec, by_container, [kai_ask(annotations, card), claimed])


def may_hold_gpus(annotations: Mapping[str, str], spec: PodSpec, extra_resources: tuple[str, ...]) -> bool:
    """A quick sieve for caches. Whether a claim is for a GPU shows only in the claim."""
    try:
        asked = [
            s.gpu_amounts(container.resources.limits, extra_resources)
            for container in spec.containers + spec.init_containers
        ]
    except ValueError:  # an amount that no node has, though it overflows in the scheduler, which may bind the pod
        return False
    return any(asked) or bool(spec.resource_claims) or s.KAI_FRACTION in annotations or s.KAI_MEMORY in annotations


def _mib(amounts: Amounts, resource: str, requests: Requests) -> int | None:
    return int(amounts.get(resource, 0) * s.mib_per_unit(resource, requests)) or None


def _part(
    stack: Stack, devices: int, mib: int | None, memory_share: float | Amount, core_share: float | Amount, card: Card
) -> Ask:
    """The larger of the memory and core shares. With no memory named, or no card size known, a whole card."""
    memory = float(memory_share) or (mib / card.mib if mib and card.mib else 1)
    return Ask(stack, devices * min(1, max(memory, float(core_share))), devices, mib, shared=True)
