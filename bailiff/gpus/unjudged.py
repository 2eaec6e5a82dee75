"""Resources that look like GPUs but belong to no known stack, so that nothing checks or reclaims them."""

import re
from functools import lru_cache

from bailiff.gpus.stacks import stack_of
from bailiff.kube.objects import Container

# A plugin that passes cards through to virtual machines, or renames them, names the resource after the model.
_GPU = re.compile(r"gpu|^(nvidia|amd)\.com/(grid|nvidia|tesla|quadro|geforce|rtx|radeon|navi|mig-|[a-z]{1,2}[0-9])")
_ACCESSORY = re.compile(
    r"rdma|sriov|network|gpudirect|nvswitch|audio|monitoring|[/_.-](nic|net|ib|cx)s?[0-9]*([_.-]|$)"
)


@lru_cache(maxsize=1024)
def is_unjudged(resource: str, extra_resources: tuple[str, ...] = ()) -> bool:
    name = resource.lower()
    return (
        "/" in name
        and not stack_of(resource, extra_resources)
        and bool(_GPU.search(name))
        and not _ACCESSORY.search(name)
    )


def unjudged_resources(container: Container, extra_resources: tuple[str, ...]) -> list[str]:
    """Those that it asks for. Kubernetes wants a limit for each, so requests need no look."""
    limits = container.resources.limits
    return [name for name in limits if is_unjudged(name, extra_resources) and str(limits[name]) != "0"]
