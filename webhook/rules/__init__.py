"""The request rules, a file per GPU stack. Each is a pure function from a pod to its findings."""

from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module

from bailiff.gpus.stacks import STACKS, Stack
from webhook.facts import Finding, PodFacts
from webhook.rules import capacity, general, kai, nvidia, unjudged

Check = Callable[[PodFacts], Iterable[Finding]]

# KAI's request is in annotations, which may be unreadable and so name no stack.
_ALWAYS: tuple[Check, ...] = (kai.check, general.check, capacity.check, unjudged.check)
# A stack with no file of its own, such as AMD's or the admin's own resources, needs only the general rules.
_FILES = {stack: import_module(f"{__name__}.{row.rules.module}") for stack, row in STACKS.items() if row.rules.module}


def check_requests(facts: PodFacts, *, back_door: bool = False, mutated: bool = False) -> list[Finding]:
    """`back_door` also looks for cards taken past the scheduler. `mutated` is for a pod that every hook has seen."""
    return [finding for check in _checks_for(facts.demand.stacks, back_door, mutated) for finding in check(facts)]


@cache
def _checks_for(asked: frozenset[Stack], back_door: bool, mutated: bool) -> tuple[Check, ...]:
    files = dict.fromkeys(file for stack, file in _FILES.items() if stack in asked)
    # These check that a stack's own mutating webhook has done its part, so they wait until every hook has run.
    last = [file.check_admitted_pod for file in files if mutated and hasattr(file, "check_admitted_pod")]
    return (*(file.check for file in files), *_ALWAYS, *[nvidia.check_visible_devices] * back_door, *last)
