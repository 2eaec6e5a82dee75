"""Finds the pods that an object describes, whatever its kind."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bailiff.gpus.stacks import is_unjudged, stack_of
from bailiff.kube.objects import dig
from bailiffctl.check.documents import Mapping, mappings_in

_CONTAINER_LISTS = ("containers", "initContainers")


class Described(NamedTuple):
    template: Mapping
    path: str = ""  # set where the object has only a `resources` block, for which `template` is made up


def pods_in(item: Mapping, extra_resources: tuple[str, ...]) -> Iterator[Described]:
    """Pod templates; and GPU requests outside any, which an operator such as KServe's copies into a pod."""

    def search(value: object, path: tuple[str, ...], around: tuple[Mapping, ...]) -> Iterator[Described]:
        if isinstance(value, list):
            for child in value:
                yield from search(child, path, around)
        elif isinstance(value, Mapping):
            # As in KServe, a template can have `containers` of its own, with no `spec` between.
            is_spec = isinstance(value.get("containers"), list)
            if is_spec:
                yield Described(around[-1] if around and around[-1].get("spec") is value else value)
            if _asks_for_gpus(value, extra_resources):
                name = ".".join(path).replace(" ", "-")
                yield Described(_template_around(value, name, around), name)
            for key, child in value.items():
                if not (is_spec and key in _CONTAINER_LISTS) and (key != "status" or around):
                    yield from search(child, (*path, key), (*around, value))

    return search(item, (), ())


def passed_through(value: object, extra_resources: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """The line and resource of each GPU that a KubeVirt machine names."""
    for mapping in mappings_in(value):
        if isinstance(name := mapping.get("deviceName"), str) and is_unjudged(name, extra_resources):
            yield mapping.lines["deviceName"], name


def _asks_for_gpus(resources: Mapping, extra_resources: tuple[str, ...]) -> bool:
    return any(
        stack_of(name, extra_resources) or is_unjudged(name, extra_resources)
        for side in ("limits", "requests")
        if isinstance(resources.get(side), Mapping)
        for name in resources[side]
    )


def _template_around(resources: Mapping, name: str, around: tuple[Mapping, ...]) -> Mapping:
    """Makes up a pod for bare `resources`, with the annotations and scheduler of the nearest enclosing mappings."""

    def made(**values: Any) -> Mapping:
        mapping = Mapping(values)
        mapping.line, mapping.lines = resources.line, dict.fromkeys(values, resources.line)
        return mapping

    def copy(source: object, target: Mapping, only: str = "") -> None:
        if isinstance(source, Mapping):
            for key, value in source.items():
                if isinstance(value, str) and only in ("", key):
                    target[key], target.lines[key] = value, source.lines[key]

    annotations, spec = made(), made(containers=[made(name=name, resources=resources)])
    for outer in around:
        for path in (["metadata", "annotations"], ["annotations"], ["podAnnotations"]):
            copy(dig(outer, *path), annotations)
        copy(outer, spec, only="schedulerName")
    return made(metadata=made(annotations=annotations), spec=spec)
