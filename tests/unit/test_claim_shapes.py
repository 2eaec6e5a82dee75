import msgspec
import pytest

from bailiff.gpus.claims import Claims, allocated_devices, slim_claim
from bailiff.kube.objects import Meta, Pod, PodClaim, PodSpec, Unstructured
from bailiff.kube.resources import PODS, RESOURCE_CLAIMS, in_older_version

TWO = {"deviceClassName": "gpu.nvidia.com", "count": 2, "selectors": [{"cel": {"expression": "bulk"}}]}
NAMED = PodClaim("c", resource_claim_name="c")


def slim(**content):
    item = slim_claim(msgspec.convert(content, Unstructured))
    assert "bulk" not in repr(item)
    return {("ml", "c"): item}


@pytest.mark.parametrize("asked", [TWO, {"exactly": TWO}, {"firstAvailable": [TWO | {"count": 4}, TWO]}])
def test_every_version_of_a_request_counts_alike(asked):
    spec = {"devices": {"requests": [asked], "config": ["bulk"]}}
    claims = Claims(slim(spec=spec), slim(spec={"spec": spec}))
    assert claims.devices_asked("ml", NAMED) == 2
    assert claims.devices_asked("ml", PodClaim("c", resource_claim_template_name="c")) == 2


def test_allocated_devices_are_kept():
    result = {"driver": "gpu.nvidia.com", "pool": "n", "device": "gpu-0", "tolerations": ["bulk"]}
    claims = slim(
        status={"allocation": {"devices": {"results": [result, result | {"device": "x", "adminAccess": True}]}}}
    )
    assert allocated_devices(Pod(Meta("p", "ml"), PodSpec(resource_claims=(NAMED,))), claims) == {"n/gpu-0"}


def test_only_dra_has_older_versions_to_try():
    second = in_older_version(RESOURCE_CLAIMS.path())
    assert in_older_version(second) == "/apis/resource.k8s.io/v1beta1/resourceclaims"
    assert not in_older_version(in_older_version(second)) and not in_older_version(PODS.path())
