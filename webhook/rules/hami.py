"""HAMi. Its own webhook adds the GPU count and the scheduler name to pods, so neither is demanded here."""

from collections.abc import Iterator

from bailiff.gpus.stacks import HAMI_CORES, HAMI_MEMORY, HAMI_PERCENTAGE, Stack, scheduler_of
from bailiff.quantities import format_amount
from bailiff.text import quoted
from webhook.facts import PodFacts, Requester, Violation
from webhook.rules import common

_DISABLE_CONTROL = "CUDA_DISABLE_CONTROL"


def check(facts: PodFacts) -> Iterator[Violation]:
    spec, requesters = facts.pod.spec, facts.using(Stack.HAMI)
    if spec.node_name:
        text = "HAMi refuses pods with a nodeName. Use a nodeSelector instead."
        yield Violation("hami-node-name", text, field="nodeName")
    needed = scheduler_of(Stack.HAMI, facts.requests)
    if spec.scheduler_name not in ("", "default-scheduler", needed):
        text = f"schedulerName is {quoted(spec.scheduler_name)}, so HAMi will not assign a card. Use {needed}."
        yield Violation("hami-scheduler", text, field="schedulerName")
    for requester in requesters:
        yield from _container(requester)
    for container in facts.pod.containers:
        if container.security_context.privileged and all(r.container is not container for r in requesters):
            text = "from v2.10 HAMi refuses a GPU pod with any privileged container. Remove privileged."
            yield Violation("hami-version", text, container.name, "privileged")


def check_admitted_pod(facts: PodFacts) -> Iterator[Violation]:
    """Warns if HAMi's webhook has skipped the pod. Only valid once every mutating hook has seen it."""
    if Stack.HAMI in facts.demand.stacks and facts.pod.spec.scheduler_name == "default-scheduler":
        needed = scheduler_of(Stack.HAMI, facts.requests)
        text = f"HAMi's webhook did not handle this pod, so it may get no card. Set schedulerName: {needed}."
        yield Violation("hami-scheduler", text, field="schedulerName")


def _container(requester: Requester) -> Iterator[Violation]:
    amounts, container = requester.amounts, requester.container
    yield from common.percentage_range(requester, HAMI_PERCENTAGE)
    if HAMI_MEMORY in amounts and HAMI_PERCENTAGE in amounts:
        text = f"{HAMI_MEMORY} overrides {HAMI_PERCENTAGE}. Keep one."
        yield requester.violation("hami-memory-twice", HAMI_PERCENTAGE, text)
    if (cores := amounts.get(HAMI_CORES, 0)) > 100:
        text = f"{HAMI_CORES} is {format_amount(cores)}, which counts as 100: it is a percentage of each card."
        yield requester.violation("hami-cores", HAMI_CORES, text)
    if container.security_context.privileged:
        text = "HAMi gives no GPU share to a privileged container. Remove privileged."
        yield requester.violation("hami-privileged", "privileged", text)
    if requester.is_init:
        text = "HAMi up to v2.9 does not serve init containers. Move the request to a regular container."
        yield requester.violation("hami-version", next(iter(amounts)), text)
    if any(v.name == _DISABLE_CONTROL and v.value.lower() in ("1", "t", "true") for v in container.env):
        text = f"{_DISABLE_CONTROL} lifts the limits that protect others on the same card. Remove it."
        yield requester.violation("hami-control-disabled", _DISABLE_CONTROL, text)
