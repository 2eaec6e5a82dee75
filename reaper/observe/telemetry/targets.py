"""Finds the exporters that the policy believes."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

from bailiff.kube.objects import Node, Pod
from bailiff.kube.selectors import has_labels
from bailiff.policy.model import Telemetry, any_glob
from reaper.model.readings import Snapshot
from reaper.observe.telemetry.exporters import KINDS
from reaper.observe.telemetry.exporters.dcgm import DCGM
from reaper.observe.telemetry.exporters.kind import Endpoint


class Target(NamedTuple):
    node: str  # the only node that it is believed about
    name: str
    address: str
    url: str
    is_dcgm: bool  # it reports cards; else it is a sharing stack's per-container monitor
    kind: str = DCGM.name  # a key of KINDS


def endpoints(settings: Telemetry) -> dict[str, Endpoint]:
    """By kind."""
    return {name: kind.endpoint(settings) for name, kind in KINDS.items()}


def serves(pod: Pod, endpoint: Endpoint) -> bool:
    return any_glob(endpoint.namespaces, pod.metadata.namespace) and any(
        has_labels(selector, pod.metadata.labels) for selector in endpoint.selectors
    )


def find_targets(pods: Iterable[Pod], nodes: Collection[Node], settings: Telemetry) -> Iterator[Target]:
    by_kind = endpoints(settings)
    namespaces = tuple({glob for endpoint in by_kind.values() for glob in endpoint.namespaces})
    for pod in pods:
        if any_glob(namespaces, pod.metadata.namespace) and pod.status.pod_ip and pod.status.phase == "Running":
            for kind, endpoint in by_kind.items():
                if serves(pod, endpoint):
                    yield _target(pod.spec.node_name, pod.metadata.name, pod.status.pod_ip, kind, endpoint)
    for kind, endpoint in by_kind.items():
        for host in endpoint.hosts:
            for node in nodes:
                if (address := node.internal_ip) and has_labels(host.node_labels, node.metadata.labels):
                    name = node.metadata.name
                    yield _target(name, name, address, kind, endpoint._replace(port=host.port))


def _target(node: str, name: str, address: str, kind: str, endpoint: Endpoint) -> Target:
    url = f"{endpoint.scheme}://{f'[{address}]' if ':' in address else address}:{endpoint.port}{endpoint.path}"
    return Target(node, name, address, url, not KINDS[kind].per_container, kind)


class Source(Protocol):
    async def read(self, settings: Telemetry, targets: list[Target], nodes: Collection[str]) -> Snapshot:
        """The newest readings of at least these nodes. A failure is a fault in the snapshot, never an exception."""
