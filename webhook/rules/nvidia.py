"""NVIDIA's device plugin and container runtime."""

from collections.abc import Iterator

from bailiff.gpus.stacks import VISIBLE_DEVICES, Stack, exposes_devices, is_replica, names_devices
from bailiff.text import quoted
from webhook.facts import PodFacts, Violation


def check(facts: PodFacts) -> Iterator[Violation]:
    for requester in facts.requesters:
        for resource, count in requester.amounts.items():
            if count > 1 and is_replica(resource, facts.requests):
                outcome = (
                    "Under MPS more than one fails on the node, unless the plugin is set to allow it"
                    if facts.requests.sharing == "mps"
                    else "Replicas may be one and the same card, and some plugins refuse more than one"
                )
                yield requester.violation("replica-count", resource, f"{resource} is {count}. {outcome}: use 1.")


def check_visible_devices(facts: PodFacts) -> Iterator[Violation]:
    for container in filter(exposes_devices, facts.pod.containers):
        variable = [v for v in container.env if v.name == VISIBLE_DEVICES][-1]  # the last one counts
        # KAI hands out its fractions this way.
        from_kai = Stack.KAI in facts.demand.stacks and "configMapKeyRef" in str(variable.value_from)
        if from_kai or not names_devices(variable):
            continue
        value = "set from elsewhere" if variable.value_from else quoted(variable.value)
        text = (
            f"{VISIBLE_DEVICES} is {value}, which takes cards that the scheduler does not know of. "
            "Remove it and ask for GPUs under resources.limits."
        )
        yield Violation("visible-devices", text, container.name, VISIBLE_DEVICES)
