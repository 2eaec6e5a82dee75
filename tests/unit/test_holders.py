import msgspec

from bailiff.kube.objects import Pod
from bailiffctl.sandbox import manifests
from reaper.holders import slim_pod


def test_a_slim_pod_keeps_only_the_annotations_that_are_read():
    always = {"gpu-bailiff/idle-timeout": "2h", "hub.jupyter.org/username": "u"}
    pod = msgspec.convert(manifests.pod("ml", "p", annotations=always | {"group": "g", "bulk": "x"}), Pod)
    assert slim_pod(pod).metadata.annotations == always
    assert slim_pod(pod, ["group"]).metadata.annotations == always | {"group": "g"}
