import msgspec

from bailiff.gpus.claims import Claims
from bailiff.kube.objects import Meta, Node, Pod, Unstructured
from bailiff.policy.model import Policy, Receiver
from bailiffctl.sandbox.gpus import SimulatedNode
from bailiffctl.sandbox.manifests import pod
from bailiffctl.status.fleet import Fleet
from bailiffctl.status.report import build_report
from reaper.decide.state import Verdict
from reaper.model.chains import pod_link
from reaper.model.reasons import Reason
from reaper.tell.channels.webhooks import body_for
from reaper.tell.wording import facts_of
from tests.support.faults import GKE_SHARED
from tests.support.timeline import Timeline


def cards(resources, *pods, annotations=None, claims=None, slices=(), labels=None):
    """Capacity, used, available and reserved, for one node `n`."""
    node = SimulatedNode("n", resources=resources).manifest()
    node["metadata"] = {"name": "n", "annotations": annotations or {}, "labels": {"nvidia.com/gpu.memory": "16000"}}
    node["metadata"]["labels"] |= labels or {}
    read = msgspec.convert(pods, list[Pod])
    held = [(each, (pod_link(each.metadata),)) for each in read]
    fleet = Fleet(0, Policy(), [msgspec.convert(node, Node)], held, [], Claims(claims or {}), list(slices), None, None)
    return msgspec.structs.astuple(build_report(fleet).gpus)[:4]


def held(limits, namespace="ml", **more):
    return pod(namespace, "p", limits, nodeName="n", **more)


def test_volcanos_two_resources_on_one_node_are_not_added():
    assert cards(
        {"volcano.sh/gpu-memory": 32000, "volcano.sh/gpu-number": 2}, held({"volcano.sh/gpu-memory": 4000})
    ) == (2, 0.25, 1.75, 0)


def test_hami_counts_physical_cards():
    register = {
        "hami.io/node-nvidia-register": "GPU-a,4,16000,100,NVIDIA-T4,0,true:GPU-b,4,16000,100,NVIDIA-T4,0,true:"
    }
    assert cards(
        {"nvidia.com/gpu": 8}, held({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 8000}), annotations=register
    ) == (2, 0.5, 1.5, 0)


def test_gke_counts_physical_cards():
    shared = GKE_SHARED["labels"]
    assert cards({"nvidia.com/gpu": 8}, held({"nvidia.com/gpu": 1}), labels=shared) == (2, 0.25, 1.75, 0)
    assert cards({"nvidia.com/gpu": 56}, labels=shared | {"cloud.google.com/gke-gpu-partition-size": "1g.5gb"})[0] == 2


def test_kai_counts_the_fractions_and_not_their_reservation_pod():
    pods = held({"nvidia.com/gpu": 1}, "kai-resource-reservation"), held({}, annotations={"gpu-fraction": "0.5"})
    assert cards({"nvidia.com/gpu": 2}, *pods) == (2, 0.5, 1.5, 0)


def test_a_shared_claim_counts_once():
    results = [
        {"driver": "gpu.nvidia.com", "pool": "n", "device": "gpu-0"},
        {"driver": "nic", "pool": "n", "device": "x"},
    ]
    claims = {("ml", "c"): Unstructured(Meta("c", "ml"), status={"allocation": {"devices": {"results": results}}})}
    published = Unstructured(
        spec={"driver": "gpu.nvidia.com", "nodeName": "n", "devices": [{"name": "gpu-0"}, {"name": "gpu-1"}]}
    )
    sharer = held({}, resourceClaims=[{"name": "g", "resourceClaimName": "c"}])
    assert cards({"example.com/other": 1}, sharer, sharer, claims=claims, slices=[published]) == (2, 1, 1, 0)


def test_cards_that_a_node_no_longer_advertises_are_never_negative():
    assert cards({"nvidia.com/gpu": 1}, held({"nvidia.com/gpu": 3})) == (3, 3, 0, 0)


def test_dlworkspaces_annotations_count_where_they_say_more():
    node = {
        "node.alpha/DeviceInformation": '{"capacity": {"alpha.gpu/numgpu": 4}, "allocatable": {"alpha.gpu/numgpu": 3}}'
    }
    own = {"pod.alpha/DeviceInformation": '{"runningcontainer": {"main": {"requests": {"alpha.gpu/numgpu": 2}}}}'}
    assert cards({"nvidia.com/gpu": 1}, held({}, annotations=own), annotations=node) == (4, 2, 1, 1)


def test_users_text_stays_text_in_slack():
    (workload,) = Timeline(SimulatedNode("n")).add("p").workloads()
    facts = facts_of(workload, Verdict(Reason.WARNED), "<!channel> & <a|b>", "UTC")
    body = body_for(Receiver("key", "slack"), "warning", facts)
    assert body["text"] == "ml/pod/p: &lt;!channel&gt; &amp; &lt;a|b&gt;"
