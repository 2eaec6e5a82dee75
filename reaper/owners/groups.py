"""Bare pods that belong together, as the policy's `groupBy` keys declare."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bailiff.kube.objects import Meta


class Group(NamedTuple):
    uid: str
    marks: frozenset[str]


def marks_of(pod: Meta, keys: Sequence[str]) -> set[str]:
    return {
        f"{pod.namespace} {key}={values[key]}"
        for values in (pod.labels, pod.annotations)
        for key in keys
        if values.get(key)
    }


def groups_of(pods: Iterable[Meta], keys: Sequence[str]) -> dict[str, Group]:
    """By pod UID. A pod with two marks joins both groups into one."""
    marks = {pod.uid: own for pod in pods if (own := marks_of(pod, keys))}
    marked = defaultdict(list)
    for uid, own in marks.items():
        for mark in own:
            marked[mark].append(uid)
    groups: dict[str, Group] = {}
    for first in marks:
        if first not in groups:
            members, reached = [first], set[str]()
            for uid in members:  # grows as it is walked
                for mark in marks[uid] - reached:
                    reached.add(mark)
                    members += marked[mark]
            name = min(reached, key=lambda mark: (-len(marked[mark]), mark))
            groups |= dict.fromkeys(members, Group(str(uuid.uuid5(uuid.NAMESPACE_OID, name)), frozenset(reached)))
    return groups
