"""The request rules, a file per GPU stack. Each is a pure function from a pod to its violations."""

from collections.abc import Callable, Iterable
from importlib import import_module

from bailiff.gpus.stacks import STACKS
from webhook.facts import PodFacts, Violation
from webhook.rules import capacity, general, kai, nvidia

Check = Callable[[PodFacts], Iterable[Violation]]

# KAI's request is in annotations, which may be unreadable and so name no stack.
_ALWAYS: tuple[Check, ...] = (kai.check, general.check, capacity.check, general.check_unjudged)
# A stack with no file of its own, such as AMD's or the admin's own resources, needs only the general rules.
_FILES = {stack: import_module(f"{__name__}.{row.rules.module}") for stack, row in STACKS.items() if row.rules.module}


def check_requests(facts: PodFacts, *, back_door: bool = False, mutated: bool = False) -> list[Violation]:
    """`back_door` also looks for cards taken past the scheduler. `mutated` is for a pod that every hook has seen."""
    files = dict.fromkeys(file for stack, file in _FILES.items() if stack in facts.demand.stacks)
    checks = [*(file.check for file in files), *_ALWAYS]
    if back_door:
        checks.append(nvidia.check_visible_devices)
    if mutated:  # only then can we tell whether a stack's own mutating webhook has done its part
        checks += [file.check_admitted_pod for file in files if hasattr(file, "check_admitted_pod")]
    return [violation for check in checks for violation in check(facts)]
