"""Faults that several stacks share."""

from collections.abc import Iterator

from bailiff.gpus.stacks import Stack, scheduler_of
from bailiff.quantities import format_amount
from bailiff.text import quoted
from webhook.facts import PodFacts, Requester, Violation


def init_container(requester: Requester, plugin: str) -> Iterator[Violation]:
    if requester.is_init:
        resource = next(iter(requester.amounts))
        text = f"{resource} is on an init container, which {plugin} cannot serve. Move it to a regular container."
        yield requester.violation("init-container", resource, text)


def scheduler(facts: PodFacts, stack: Stack, outcome: str, also: tuple[str, ...] = ()) -> Iterator[Violation]:
    """`also` names further schedulers that serve the stack."""
    needed, spec = scheduler_of(stack, facts.requests), facts.pod.spec
    if spec.node_name:
        text = f"nodeName skips the scheduler {needed}, so {outcome}. Use a nodeSelector instead."
        yield Violation("scheduler-name", text, field="nodeName")
    elif spec.scheduler_name != needed and spec.scheduler_name not in also:
        text = f"schedulerName is {quoted(spec.scheduler_name or 'default-scheduler')}, so {outcome}. Use {needed}."
        yield Violation("scheduler-name", text, field="schedulerName")


def stale_annotation(key: str, outcome: str) -> Violation:
    return Violation(
        "stale-annotation", f"the annotation {key} comes from a running pod: {outcome}. Remove it.", field=key
    )


def percentage_range(requester: Requester, resource: str) -> Iterator[Violation]:
    if (percentage := requester.amounts.get(resource, 0)) > 100:
        text = f"{resource} is {format_amount(percentage)}, more than a card has. Use 100 or less."
        yield requester.violation("percentage-range", resource, text)
