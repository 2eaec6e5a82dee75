"""The request rules, a file per GPU stack. Each is a pure function from a pod to its findings."""

from collections.abc import Callable, Iterable
from functools import cache

from bailiff.gpus.stacks import VOLCANO_STACKS, Stack
from webhook.facts import Finding, PodFacts
from webhook.rules import capacity, general, hami, kai, nvidia, unjudged, vcuda, volcano

Check = Callable[[PodFacts], Iterable[Finding]]
_Table = tuple[tuple[frozenset[Stack], Check], ...]

# AMD, DRA and the admin's own resources hand out whole devices, and need only the general rules.
_BY_STACK: _Table = (
    (frozenset([Stack.NVIDIA]), nvidia.check),
    (frozenset([Stack.VCUDA]), vcuda.check),
    (frozenset(VOLCANO_STACKS), volcano.check),
    (frozenset([Stack.HAMI]), hami.check),
)
# These check that a stack's own mutating webhook has done its part, so they wait until every hook has run.
_ONCE_MUTATED: _Table = ((frozenset([Stack.HAMI]), hami.check_admitted_pod),)
# KAI's request is in annotations, which may be unreadable and so name no stack.
_ALWAYS: tuple[Check, ...] = (kai.check, general.check, capacity.check, unjudged.check)


def check_requests(facts: PodFacts, *, back_door: bool = False, mutated: bool = False) -> list[Finding]:
    """`back_door` also looks for cards taken past the scheduler. `mutated` is for a pod that every hook has seen."""
    return [finding for check in _checks_for(facts.demand.stacks, back_door, mutated) for finding in check(facts)]


@cache
def _checks_for(asked: frozenset[Stack], back_door: bool, mutated: bool) -> tuple[Check, ...]:
    def rows(table: _Table) -> list[Check]:
        return [check for stacks, check in table if stacks & asked]

    return (*rows(_BY_STACK), *_ALWAYS, *[nvidia.check_visible_devices] * back_door, *rows(_ONCE_MUTATED) * mutated)
