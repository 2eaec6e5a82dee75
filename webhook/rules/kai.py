"""KAI Scheduler's fractions, which are annotations. Run:ai, from which KAI comes, reads the same ones."""

from collections.abc import Iterator

from bailiff.gpus.demand import kai_count, kai_fraction
from bailiff.gpus.stacks import KAI_CONTAINER, KAI_DEVICES, KAI_FRACTION, KAI_MEMORY, NVIDIA_GPU, Stack, scheduler_of
from bailiff.text import quoted
from webhook.facts import PodFacts, Violation
from webhook.rules import common

# k8s/chart/templates/_match.tpl names the same two.
_SCHEDULERS = ("kai-scheduler", "runai-scheduler")
_KEYS = frozenset([KAI_FRACTION, KAI_MEMORY, KAI_DEVICES, "mps"])
_VALUES = (
    (KAI_FRACTION, kai_fraction, 'a number above 0 and below 1, such as "0.5"'),
    (KAI_MEMORY, kai_count, 'a whole number of MiB with no unit, such as "10240"'),
    (KAI_DEVICES, kai_count, 'a whole number, such as "2"'),
)


def check(facts: PodFacts) -> Iterator[Violation]:
    annotations = facts.annotations
    if _KEYS.isdisjoint(annotations):
        return
    served = facts.pod.spec.scheduler_name in (*_SCHEDULERS, scheduler_of(Stack.KAI, facts.requests))
    # Nothing else here points to KAI, and a name this plain may be the submitter's own note.
    if not served and facts.requests.sharing != "kai" and annotations.keys() & _KEYS == {KAI_MEMORY}:
        text = f"the annotation {KAI_MEMORY} gives no GPU memory unless schedulerName is {' or '.join(_SCHEDULERS)}."
        yield Violation("kai-ignored", text, field=KAI_MEMORY)
        return
    shares = [key for key in (KAI_FRACTION, KAI_MEMORY) if key in annotations]
    for key, read, allowed in _VALUES:
        if key in annotations and read(annotations[key]) is None:
            yield Violation(
                "kai-value", f"the annotation {key} is {quoted(annotations[key])}. Use {allowed}.", field=key
            )
    if not shares:
        mps = annotations.get("mps") == "true" and served
        if key := KAI_DEVICES if KAI_DEVICES in annotations else "mps" if mps else "":
            yield Violation(
                "kai-value", f"the annotation {key} needs {KAI_FRACTION} or {KAI_MEMORY}. Add one.", field=key
            )
        return
    yield from common.scheduler(facts, Stack.KAI, f"{shares[0]} would give no GPU", _SCHEDULERS)
    if len(shares) > 1:
        yield Violation("kai-exclusive", f"KAI refuses {KAI_FRACTION} with {KAI_MEMORY}. Keep one.", field=KAI_MEMORY)
    for container in facts.pod.containers:
        if NVIDIA_GPU in container.resources.limits:
            text = f"KAI refuses {shares[0]} beside any {NVIDIA_GPU} limit, even 0. Remove one of the two."
            yield Violation("kai-exclusive", text, container.name, NVIDIA_GPU)
    names = [container.name for container in facts.pod.containers]
    if KAI_CONTAINER in annotations and annotations[KAI_CONTAINER] not in names:
        text = f"the annotation {KAI_CONTAINER} is {quoted(annotations[KAI_CONTAINER])}. Use {' or '.join(names)}."
        yield Violation("kai-value", text, field=KAI_CONTAINER)


def container_name(facts: PodFacts) -> str | None:
    """The container that gets the fraction."""
    containers = facts.pod.containers
    return facts.annotations.get(KAI_CONTAINER, containers[0].name) if facts.kai and containers else None
