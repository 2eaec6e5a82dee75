"""Volcano's gpu-share, gpu-number and vgpu."""

from collections.abc import Iterator

from bailiff.gpus import stacks as s
from bailiff.gpus.stacks import VOLCANO_STACKS, Stack
from bailiff.quantities import format_amount
from webhook.facts import PodFacts, Requester, Violation
from webhook.rules import common

_ASSIGNED = "volcano.sh/gpu-assigned"
_RESOURCE: dict[str, str] = {
    Stack.VOLCANO_SHARE: s.VOLCANO_MEMORY,
    Stack.VOLCANO_NUMBER: s.VOLCANO_NUMBER,
    Stack.VOLCANO_VGPU: s.VGPU_NUMBER,
}


def check(facts: PodFacts) -> Iterator[Violation]:
    modes = [stack for stack in VOLCANO_STACKS if stack in facts.demand.stacks]
    yield from common.scheduler(facts, modes[0], "no card would be assigned and the pod would fail on its node")
    for requester in facts.using(*VOLCANO_STACKS):
        yield from common.init_container(requester, "Volcano's device plugin")
    yield from _modes(modes, facts.requests.sharing)
    if requesters := facts.using(Stack.VOLCANO_SHARE, Stack.VOLCANO_NUMBER):
        for requester in [r for r in requesters if not r.is_init][1:]:
            resource = next(iter(requester.amounts))
            text = f"{resource} works in only one container of a pod. Keep it in one, or split the pod."
            yield requester.violation("volcano-one-container", resource, text)
        if facts.annotations.get(_ASSIGNED, "false") != "false":
            yield common.stale_annotation(_ASSIGNED, "the device plugin would skip this one")
    for requester in facts.using(Stack.VOLCANO_VGPU):
        yield from _vgpu(requester)


def _modes(modes: list[Stack], configured: str) -> Iterator[Violation]:
    if configured in _RESOURCE:
        for mode in modes:
            if mode != configured:
                text = (
                    f"{_RESOURCE[mode]} is not served here: Volcano runs in one GPU mode. Use {_RESOURCE[configured]}."
                )
                yield Violation("volcano-mode", text, field=_RESOURCE[mode])
    elif len(modes) > 1:
        text = f"Volcano runs in one GPU mode, so {' and '.join(_RESOURCE[m] for m in modes)} conflict. Keep one."
        yield Violation("volcano-mode", text, field=_RESOURCE[modes[1]])


def _vgpu(requester: Requester) -> Iterator[Violation]:
    amounts = requester.amounts
    if s.VGPU_NUMBER not in amounts:
        resource = next(name for name in amounts if s.stack_of(name) is Stack.VOLCANO_VGPU)
        text = f"{resource} without {s.VGPU_NUMBER} gives no GPU. Add {s.VGPU_NUMBER}: 1."
        yield requester.violation("vgpu-number-missing", resource, text)
    if (cores := amounts.get(s.VGPU_CORES, 0)) > 100:
        text = f"{s.VGPU_CORES} is {format_amount(cores)}. It is a percentage of each card: use 100 or less."
        yield requester.violation("vgpu-cores", s.VGPU_CORES, text)
    yield from common.percentage_range(requester, s.VGPU_PERCENTAGE)
    if 0 < amounts.get(s.VGPU_PERCENTAGE, 0) <= 100:
        wins = f"overrides {s.VGPU_MEMORY}, and " if s.VGPU_MEMORY in amounts else ""
        text = f"{s.VGPU_PERCENTAGE} {wins}is ignored or left Pending by some versions. Use {s.VGPU_MEMORY} alone."
        yield requester.violation("vgpu-percentage", s.VGPU_PERCENTAGE, text)
