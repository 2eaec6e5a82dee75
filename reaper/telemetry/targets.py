"""Finds the exporters that the policy believes."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from bailiff.kube.objects import Node, Pod
from bailiff.kube.selectors import has_labels
from bailiff.policy.model import Telemetry, any_glob


class Target(NamedTuple):
    node: str  # the only node that it is believed about
    name: str
    address: str
    url: str
    is_dcgm: bool  # else a sharing stack's per-container monitor


def may_be_exporter(pod: Pod, settings: Telemetry) -> bool:
    selectors = settings.exporter.selectors + settings.vcuda.selectors + settings.vgpu.selectors
    return any_glob(settings.exporter.namespaces, pod.metadata.namespace) and any(
        has_labels(selector, pod.metadata.labels) for selector in selectors
    )


def find_targets(pods: Iterable[Pod], nodes: Collection[Node], settings: Telemetry) -> Iterator[Target]:
    exporter = settings.exporter
    kinds = (
        (exporter.selectors, exporter.scheme, exporter.port, "/metrics", True),
        (settings.vcuda.selectors, "http", settings.vcuda.port, "/metric", False),
        (settings.vgpu.selectors, "http", settings.vgpu.port, "/metrics", False),
    )
    for pod in pods:
        address, meta = pod.status.pod_ip, pod.metadata
        if address and pod.status.phase == "Running" and any_glob(exporter.namespaces, meta.namespace):
            for selectors, scheme, port, path, is_dcgm in kinds:
                if any(has_labels(selector, meta.labels) for selector in selectors):
                    yield Target(pod.spec.node_name, meta.name, address, _url(scheme, address, port, path), is_dcgm)
    for host in exporter.hosts:
        for node in nodes:
            if (address := node.internal_ip) and has_labels(host.node_labels, node.metadata.labels):
                name = node.metadata.name
                yield Target(name, name, address, _url(exporter.scheme, address, host.port, "/metrics"), True)


def _url(scheme: str, address: str, port: int, path: str) -> str:
    return f"{scheme}://{f'[{address}]' if ':' in address else address}:{port}{path}"
