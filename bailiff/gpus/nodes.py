"""What GPUs a node has."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from bailiff.gpus import stacks as s
from bailiff.gpus.demand import MIG_SLICES, Card, unit_cards
from bailiff.gpus.stacks import Amounts
from bailiff.kube.objects import Condition, Node
from bailiff.policy.model import Requests

# The annotations in which sharing stacks' device plugins list a node's cards.
REGISTERS = {row.register: stack.value for stack, row in s.STACKS.items() if row.register}
MODEL_LABELS = (
    *(label for row in s.STACKS.values() for label in row.model_labels),
    "cloud.google.com/gke-accelerator",
    "gpuType",
    "gpu",
)
_GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_GKE_STRATEGY = "cloud.google.com/gke-gpu-sharing-strategy"
_GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
_GKE_STRATEGIES = {"time-sharing": "time-slicing", "mps": "mps"}


class GpuNode(NamedTuple):
    models: tuple[str, ...]  # every name that its labels give its GPUs
    card: Card
    capacity: float  # in cards
    allocatable: float
    resources: Amounts  # allocatable, in each resource's own units
    sharing: str  # the NVIDIA plugin's strategy, or one of SPLITTING_STACKS, or "none"
    partitions: int = 0  # MIG instances that it advertises as nvidia.com/gpu

    @property
    def model(self) -> str:
        return self.models[0].removesuffix("-SHARED") if self.models else ""


def describe(node: Node, requests: Requests) -> GpuNode:
    labels = node.metadata.labels
    capacity = s.gpu_amounts(node.status.capacity, requests.extra_resources)
    allocatable = s.gpu_amounts(node.status.allocatable, requests.extra_resources)
    registrar, registered = registered_cards(node.metadata.annotations)
    models = tuple(filter(None, [*map(labels.get, MODEL_LABELS), *(device.type for device in registered[:1])]))
    model = models[0] if models else ""

    def label(suffix: str) -> str:
        return labels.get(f"{s.NVIDIA_GPU}.{suffix}") or labels.get(f"{s.NVIDIA_SHARED}.{suffix}", "")

    replicas = whole(label("replicas")) or 1
    sharing = label("sharing-strategy") or "none"
    # GKE's own plugin shares the cards, and then NVIDIA's labels, if there are any, know nothing of it.
    if replicas == 1 and (clients := whole(labels.get(_GKE_CLIENTS, ""))) > 1:
        replicas, sharing = clients, _GKE_STRATEGIES.get(labels.get(_GKE_STRATEGY, "").lower(), sharing)
    if registered or (requests.sharing in s.SPLITTING_STACKS and sharing == "none"):
        count = len(registered) or whole(label("count"))
        sharing = registrar or requests.sharing
        replicas = max(1, int(capacity.get(s.NVIDIA_GPU, 0)) // count) if count else s.DEFAULT_SPLIT
    elif sharing == "none" and (replicas > 1 or model.endswith("-SHARED")):
        sharing = "time-slicing"
    profile = re.search(r"-MIG-([0-9])g\.", model) or re.match(r"([0-9])g\.", labels.get(_GKE_PARTITION, ""))
    unit = (int(profile[1]) / MIG_SLICES if profile else 1) / replicas
    # A DRA driver advertises no resource, which leaves only the label.
    counted = whole(label("count")) if not node.status.capacity.keys() & s.RESOURCES.keys() and not capacity else 0
    cards = _cards(capacity, Card(None, unit), requests) or counted
    mib = requests.card_memory or whole(label("memory")) or max((device.devmem for device in registered), default=0)
    for resource in s.MEMORY_RESOURCES:
        if not mib and resource in capacity and cards:
            mib = int(capacity[resource] * s.mib_per_unit(resource, requests) / cards)
    card = Card(mib or None, unit)
    partitions = int(sum(allocatable.values())) // replicas if profile or "-MIG-" in model else 0
    return GpuNode(
        models, card, cards, _cards(allocatable, card, requests) or counted, allocatable, sharing, partitions
    )


def slim_node(node: Node) -> Node:
    """For caches: without what changes on every heartbeat, and without others' bulky annotations."""
    annotations = {key: value for key, value in node.metadata.annotations.items() if key in REGISTERS}
    ready = tuple(Condition(c.type, c.status) for c in node.status.conditions if c.type == "Ready")
    metadata = replace(node.metadata, annotations=annotations, resource_version="")
    return replace(node, metadata=metadata, status=replace(node.status, conditions=ready))


def _cards(amounts: Amounts, card: Card, requests: Requests) -> float:
    """Two plugins on one node advertise the same cards, so stacks are never added up."""
    by_stack = {
        stack: next((float(amounts[name] / units) for name, units in row.per_card if name in amounts), 0.0)
        for stack, row in s.STACKS.items()
    }
    for name, amount in amounts.items():
        stack = s.stack_of(name, requests.extra_resources)
        if stack and stack in s.WHOLE_DEVICE_STACKS:
            by_stack[stack] = by_stack.get(stack, 0) + float(amount) * unit_cards(name, card)
    return max(by_stack.values())


class RegisteredCard(msgspec.Struct):
    devmem: int = 0
    type: str = ""


def registered_cards(annotations: Mapping[str, str]) -> tuple[str, list[RegisteredCard]]:
    """The stack that has registered cards on this node, if any, and those cards."""
    for key, stack in REGISTERS.items():
        if cards := _cards_in(annotations.get(key, "")):
            return stack, cards
    return "", []


def _cards_in(text: str) -> list[RegisteredCard]:
    """Newer plugins write JSON; older ones write `uuid,split,MiB,cores,model,...:` for each card."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=list[RegisteredCard])
    rows = [row.split(",") for row in text.split(":")]
    return [RegisteredCard(whole(row[2]), row[4]) for row in rows if len(row) > 4]


def whole(text: str) -> int:
    """A count in a node's labels or annotations, or 0."""
    return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else 0
