"""A pod's GPU-related fields as one flat mapping, which is easy to compare, record and turn into a patch."""

from collections.abc import Iterator

from msgspec.structs import replace

from bailiff import names
from bailiff.gpus import stacks as s
from bailiff.quantities import format_amount, parse_quantity
from webhook.objects import ReviewedContainer, Template

# Keys: "schedulerName", "annotations KEY", "CONTAINER limits RESOURCE" and "CONTAINER requests RESOURCE".
Fields = dict[str, str]

SCHEDULER = "schedulerName"
_ANNOTATIONS = (names.GPU_MEMORY, s.VCUDA_CORE_LIMIT, s.KAI_FRACTION, s.KAI_MEMORY, s.KAI_DEVICES, s.KAI_CONTAINER)


def annotation(key: str) -> str:
    return f"annotations {key}"


def container_of(key: str) -> str | None:
    parts = key.split(" ")
    return parts[0] if len(parts) > 2 else None


def of_container(fields: Fields, name: str | None) -> Fields:
    """The fields of the named container; with None, those of the pod itself."""
    return {key: value for key, value in fields.items() if container_of(key) == name}


def read(pod: Template, extra_resources: tuple[str, ...]) -> Fields:
    annotations = pod.metadata.annotations
    fields = {annotation(key): annotations[key] for key in _ANNOTATIONS if key in annotations}
    if pod.spec.scheduler_name not in ("", "default-scheduler"):
        fields[SCHEDULER] = pod.spec.scheduler_name
    for container in pod.containers:
        for side, quantities in (("limits", container.resources.limits), ("requests", container.resources.requests)):
            for resource, value in quantities.items():
                if s.stack_of(resource, extra_resources):
                    # The API server rewrites 3000 as 3k, so values are compared in one spelling.
                    fields[f"{container.name} {side} {resource}"] = format_amount(parse_quantity(value))
    return fields


def changes(before: Fields, after: Fields) -> Iterator[tuple[str, str | None]]:
    yield from ((key, None) for key in before if key not in after)
    yield from ((key, value) for key, value in after.items() if before.get(key) != value)


def write(pod: Template, before: Fields, after: Fields) -> Template:
    """The pod, with its fields changed from `before` to `after`. Whatever is not changed stays the same object."""
    changed = dict(changes(before, after))
    if not changed:
        return pod

    def edited(prefix: str, values: dict[str, str | int | float]) -> dict[str, str | int | float]:
        merged = values | {key.removeprefix(prefix): value for key, value in changed.items() if key.startswith(prefix)}
        return {key: value for key, value in merged.items() if value is not None}

    def container(old: ReviewedContainer) -> ReviewedContainer:
        if not any(container_of(key) == old.name for key in changed):
            return old
        limits = edited(f"{old.name} limits ", old.resources.limits)
        requests = edited(f"{old.name} requests ", old.resources.requests)
        return replace(old, resources=replace(old.resources, limits=limits, requests=requests))

    spec = replace(
        pod.spec,
        containers=tuple(map(container, pod.spec.containers)),
        init_containers=tuple(map(container, pod.spec.init_containers)),
        scheduler_name=changed.get(SCHEDULER, pod.spec.scheduler_name) or "default-scheduler" * (SCHEDULER in changed),
    )
    annotations = {key.partition(" ")[2]: v for key, v in changed.items() if key.count(" ") == 1}
    return annotate(replace(pod, spec=spec), annotations)


def annotate(pod: Template, changed: dict[str, str | None]) -> Template:
    """The pod with these annotations changed. A value of None removes the key."""
    annotations = {key: value for key, value in (pod.metadata.annotations | changed).items() if value is not None}
    if annotations == pod.metadata.annotations:
        return pod
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations))
