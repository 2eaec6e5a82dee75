"""Rules for every stack."""

import math
from collections.abc import Iterator

from bailiff.gpus import stacks as s
from bailiff.gpus.stacks import Stack, unjudged_resources
from bailiff.quantities import MIB, format_amount
from bailiff.text import counted
from webhook.facts import PodFacts, Requester, Violation
from webhook.rules import kai

# No card has a million memory units, so such a number was meant as bytes.
BYTES_FROM = 1_000_000
UNJUDGED = "unjudged-gpu"
_TINY_MIB = 64  # less than a CUDA context takes


def check(facts: PodFacts) -> Iterator[Violation]:
    most = facts.requests.max_gpus_per_pod
    if most is not None and round(facts.demand.cards, 6) > most:
        text = f"the pod asks for {counted(facts.demand.cards, 'GPU')}, and the most allowed here is {most:g}."
        yield Violation("max-gpus", f"{text} Ask for less, or spread the work over several pods.", field="resources")
    for requester in facts.requesters:
        if len(facts.demand.stacks) > 1:
            yield from _mixed(facts, requester)
        for resource in s.MEMORY_RESOURCES:
            if resource in requester.amounts:
                yield from _memory(facts, requester, resource)


def check_unjudged(facts: PodFacts) -> list[Violation]:
    """Requests of stacks that we do not know. The API server sends us such a pod only if it has another reason to."""
    return [
        unjudged(resource, container.name)
        for container in facts.pod.containers
        for resource in unjudged_resources(container, facts.requests.extra_resources)
    ]


def unjudged(resource: str, container: str = "") -> Violation:
    text = f"{resource} looks like a GPU request, but it is not judged: it is neither checked, counted nor reclaimed."
    return Violation(UNJUDGED, text, container, resource)


def _mixed(facts: PodFacts, requester: Requester) -> Iterator[Violation]:
    stacks = {ask.stack for ask in requester.asks}
    if kai.container_name(facts) == requester.container.name and s.NVIDIA_GPU not in requester.amounts:
        stacks.add(Stack.KAI)
    for claim in facts.pod.spec.resource_claims:
        used = any(use.name == claim.name for use in requester.container.resources.claims)
        if used and facts.cluster.claims.devices_asked(facts.namespace, claim):
            stacks.add(Stack.DRA)
    if len(stacks) > 1:
        text = f"it asks for GPUs from {' and '.join(sorted(stacks))}, whose plugins overwrite each other. Keep one."
        yield requester.violation("mixed-stacks", next(iter(requester.amounts)), text)


def _memory(facts: PodFacts, requester: Requester, resource: str) -> Iterator[Violation]:
    amount, unit = requester.amounts[resource], s.mib_per_unit(resource, facts.requests)
    if amount >= BYTES_FROM:
        resources = requester.container.resources
        written = resources.limits.get(resource) or resources.requests[resource]
        meant = math.ceil(amount / (MIB * unit))
        text = (
            f"{resource} is {written}, which means {int(amount):,} units of {unit} MiB. Write {meant}, with no suffix."
        )
        yield requester.violation("memory-unit", resource, text)
    elif 0 < amount * unit < _TINY_MIB:
        text = f"{resource} is {format_amount(amount)}, which is only {format_amount(amount * unit)} MiB."
        yield requester.violation("memory-tiny", resource, f"{text} For 1 GiB write {math.ceil(1024 / unit)}.")
