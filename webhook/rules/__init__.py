"""The request rules, a file per GPU stack. Each is a pure function from a pod to its findings."""

from collections.abc import Callable, Iterator
from functools import cache

from bailiff.gpus.stacks import VOLCANO_STACKS, Stack
from webhook.facts import Finding, PodFacts
from webhook.rules import capacity, general, hami, kai, nvidia, vcuda, volcano

Check = Callable[[PodFacts], Iterator[Finding]]

# AMD, DRA and the admin's own resources hand out whole devices, and need only the general rules.
_BY_STACK: tuple[tuple[frozenset[Stack], Check], ...] = (
    (frozenset([Stack.NVIDIA]), nvidia.check),
    (frozenset([Stack.VCUDA]), vcuda.check),
    (frozenset(VOLCANO_STACKS), volcano.check),
    (frozenset([Stack.HAMI]), hami.check),
)
# KAI's request is in annotations, which may be unreadable and so name no stack.
_ALWAYS: tuple[Check, ...] = (kai.check, general.check, capacity.check)


def check_requests(facts: PodFacts) -> list[Finding]:
    return [finding for check in _checks_for(facts.demand.stacks) for finding in check(facts)]


@cache
def _checks_for(asked: frozenset[Stack]) -> tuple[Check, ...]:
    return (*(check for stacks, check in _BY_STACK if stacks & asked), *_ALWAYS)
