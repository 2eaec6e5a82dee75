"""Which pods are one workload: those with the same top, and bare pods that the policy's `groupBy` keys join."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bailiff.kube.objects import Meta
from bailiff.policy.model import Policy
from reaper.model.chains import Chain, Link, workload_of
from reaper.model.kinds import POD
from reaper.model.servers import server_of


class Group(NamedTuple):
    uid: str
    marks: frozenset[str]

    def was_called(self, uid: str) -> bool:
        """It is named after its commonest mark, which can change as pods come and go."""
        return uid in map(_uid_from, self.marks)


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
            groups |= dict.fromkeys(members, Group(_uid_from(name), frozenset(reached)))
    return groups


def workloads_of(chains: Sequence[Chain], policy: Policy) -> list[str | Group]:
    """The one routine that says which workload each pod belongs to: its group, or else the UID of its top.

    Give it the pods without GPUs too, where they are known: one with two marks joins two groups into one.
    """
    # Volcano gives each pod that it schedules a group, but a Hub's server must go alone, through its Hub.
    bare = (chain[-1].item.metadata for chain in chains if chain[-1].kind is POD)
    groups = groups_of((pod for pod in bare if not server_of(pod, policy.jupyterhub)), policy.group_by)
    return [groups.get(uid, uid) for uid in map(uid_of, map(workload_of, chains))]


def uid_of(top: Link) -> str:
    meta = top.item.metadata
    # An owner that cannot be read is only a reference, which may give the UID of something in another namespace.
    return meta.uid if top.kind else _uid_from(f"{meta.namespace}/{meta.uid}")


def joins_groups(pod: Meta, keys: Sequence[str]) -> bool:
    return not pod.controller and len(marks_of(pod, keys)) > 1


def _uid_from(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, text))
