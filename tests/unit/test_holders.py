import msgspec
import pytest

from bailiff.gpus.nodes import describe
from bailiff.kube.objects import Node, Pod, Unstructured
from bailiff.policy.model import Requests, Telemetry
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.gpus import SimulatedNode
from reaper.model.holders import NO_GPUS, holder_of, slim_pod
from reaper.observe.telemetry.targets import endpoints, find_targets, serves
from tests.support.faults import GKE_SHARED, PRIVILEGED


def test_a_slim_pod_keeps_only_the_annotations_that_are_read():
    always = {"gpu-bailiff/idle-timeout": "2h", "hub.jupyter.org/username": "u"}
    pod = msgspec.convert(manifests.pod("ml", "p", annotations=always | {"group": "g", "bulk": "x"}), Pod)
    assert slim_pod(pod).metadata.annotations == always
    assert slim_pod(pod, ["group"]).metadata.annotations == always | {"group": "g"}


def bound(limits=manifests.ONE_GPU, status=None, namespace="ml", **options):
    return msgspec.convert(
        manifests.pod(namespace, "p", limits, nodeName="n", **options) | {"status": status or {}}, Pod
    )


@pytest.mark.parametrize(
    "init", [PRIVILEGED, {"name": "setup", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}]
)
@pytest.mark.parametrize(("state", "reaches_any_card"), [("running", True), ("waiting", True), ("terminated", False)])
def test_an_init_container_counts_until_it_has_finished(init, state, reaches_any_card):
    pod = bound(initContainers=[init], status={"initContainerStatuses": [{"name": "setup", "state": {state: {}}}]})
    assert bool(holder_of(pod, NO_GPUS, Requests(), {}).mislabelled) == reaches_any_card


def test_a_claimed_amd_device_is_none_of_dcgms_cards():
    result = {"driver": "gpu.amd.com", "pool": "n", "device": "gpu-0"}
    claims = {("ml", "c"): Unstructured(status={"allocation": {"devices": {"results": [result]}}})}
    holder = holder_of(bound({}, resourceClaims=[{"name": "g", "resourceClaimName": "c"}]), NO_GPUS, Requests(), claims)
    assert (holder.foreign, holder.claimed, holder.demand.devices) == ("gpu.amd.com device", frozenset(), 1)


def test_gkes_mps_is_not_trusted_to_name_the_card():
    labels = GKE_SHARED["labels"] | {"cloud.google.com/gke-gpu-sharing-strategy": "mps"}
    node = describe(msgspec.convert(SimulatedNode("n", labels=labels).manifest(), Node), Requests())
    assert "MPS" in holder_of(bound(), node, Requests(), {}).mislabelled


@pytest.mark.parametrize(
    "labels",
    [
        {"app": "nvidia-dcgm-exporter-dra"},
        {"app.kubernetes.io/name": "dcgm-exporter"},
        {"app.kubernetes.io/name": "gke-managed-dcgm-exporter"},
    ],
)
def test_the_usual_exporters_are_found_by_default_but_not_in_a_tenants_namespace(labels):
    status = {"phase": "Running", "podIP": "127.0.0.9"}
    pod = bound({}, status, "gpu-operator", labels=labels)
    assert serves(pod, endpoints(Telemetry())["dcgm-exporter"])
    assert [target.url for target in find_targets([pod], [], Telemetry())] == ["http://127.0.0.9:9400/metrics"]
    assert list(find_targets([bound({}, status, "ml", labels=labels)], [], Telemetry())) == []
