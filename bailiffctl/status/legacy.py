"""DLWorkspace's device annotations, which its status counts where they say more than the resources do."""

import msgspec

from bailiff.kube.objects import Node, Pod, dig

POD_DEVICES = "pod.alpha/DeviceInformation"
_NODE_DEVICES = "node.alpha/DeviceInformation"
_GPUS = "alpha.gpu/numgpu"


def node_cards(node: Node, key: str) -> int:
    return _count(dig(_json(node.metadata.annotations.get(_NODE_DEVICES)), key, _GPUS))


def pod_cards(pod: Pod) -> int:
    containers = dig(_json(pod.metadata.annotations.get(POD_DEVICES)), "runningcontainer")
    return sum(_count(dig(c, "requests", _GPUS)) for c in containers.values()) if isinstance(containers, dict) else 0


def _json(text: str | None) -> object:
    try:
        return msgspec.json.decode(text) if text else None
    except (ValueError, RecursionError):
        return None


def _count(value: object) -> int:
    return int(text) if (text := str(value)).isdecimal() and len(text) < 6 else 0
