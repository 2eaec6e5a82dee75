"""The smallest JSON Patch between two readings of an object."""

from collections.abc import Iterator, Mapping

from bailiff.kube.objects import Json, Meta
from webhook.objects import NO_METADATA, NO_RESOURCES, Template


def template_patch(pointer: str, old: Template, new: Template) -> Iterator[Json]:
    yield from annotations_patch(pointer, old.metadata, new.metadata.annotations)
    if new.spec is old.spec:
        return
    if new.spec.scheduler_name != old.spec.scheduler_name:
        yield _add(f"{pointer}/spec/schedulerName", new.spec.scheduler_name)
    for key, olds, news in (
        ("containers", old.spec.containers, new.spec.containers),
        ("initContainers", old.spec.init_containers, new.spec.init_containers),
    ):
        for index, (before, after) in enumerate(zip(olds, news, strict=True)):
            path = f"{pointer}/spec/{key}/{index}/resources"
            if before.resources is NO_RESOURCES and after.resources != NO_RESOURCES:
                yield _add(path, {})
            yield from _mapping(f"{path}/limits", before.resources.limits, after.resources.limits)
            yield from _mapping(f"{path}/requests", before.resources.requests, after.resources.requests)


def annotations_patch(pointer: str, old: Meta, annotations: Mapping[str, str]) -> Iterator[Json]:
    if old is NO_METADATA and annotations:
        yield _add(f"{pointer}/metadata", {})
    yield from _mapping(f"{pointer}/metadata/annotations", old.annotations, annotations)


def _mapping(path: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[Json]:
    if old == new:
        return
    if not old:
        yield _add(path, new)
        return
    for key in old:
        if key not in new:
            yield {"op": "remove", "path": f"{path}/{_escaped(key)}"}
    for key, value in new.items():
        if old.get(key) != value:
            yield _add(f"{path}/{_escaped(key)}", value)


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
