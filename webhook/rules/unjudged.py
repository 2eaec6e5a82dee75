"""GPU requests of stacks that we do not know. The API server sends us such a pod only if it has another reason to."""

from bailiff.gpus.unjudged import is_unjudged, unjudged_resources
from webhook.facts import Finding, PodFacts

RULE = "unjudged-gpu"


def check(facts: PodFacts) -> list[Finding]:
    return [
        finding(resource, container.name)
        for container in facts.pod.containers
        if any(map(is_unjudged, container.resources.limits))  # a quick test that rules out most containers
        for resource in unjudged_resources(container, facts.requests.extra_resources)
    ]


def finding(resource: str, container: str = "") -> Finding:
    text = f"{resource} looks like a GPU request, but it is not judged: it is neither checked, counted nor reclaimed."
    return Finding(RULE, text, container, resource)
