"""The portal's side of the ConfigMap of restore requests."""

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS
from bailiff.times import MINUTE
from reaper.store.requests import VERSION, RestoreRequest, requests_in
from reaper.tell.links import Claim

MAX_REQUESTS = 500  # each is under 1 KiB, and a ConfigMap holds 1 MiB
PATIENCE = 3 * MINUTE  # the reaper should have acted on a request by then
_PATH = CONFIGMAPS.path(names.NAMESPACE, names.REQUESTS_CONFIGMAP)


async def asked_at(kube: Kube, claim: Claim, reclaimed_at: float, now: float) -> float | None:
    """When a restore of that reclaim was asked for, or None. Its record is rounded, so times match within a second."""
    configmap = await kube.find(_PATH, Data)
    request = requests_in(configmap.data if configmap else {}, now).get(claim.uid)
    return request.at if request and abs(request.reclaimed_at - reclaimed_at) <= 1 else None


async def ask(kube: Kube, claim: Claim, reclaimed_at: float, now: float) -> None:
    """Raises ApiError, with 409 if another request came between."""
    request = RestoreRequest(
        VERSION, now, claim.api_version, claim.kind, claim.namespace, claim.name, claim.uid, reclaimed_at
    )
    configmap = await kube.get(_PATH, Data)
    guard = {"resourceVersion": configmap.metadata.resource_version}
    await kube.patch(_PATH, {"metadata": guard, "data": changes(configmap.data, request)})


def changes(data: dict[str, str], request: RestoreRequest) -> dict[str, str | None]:
    """Adds the request, and removes those that have expired. If it is still full, the oldest go: they were served."""
    valid = requests_in(data, request.at)
    kept = set(sorted(valid, key=lambda key: -valid[key].at)[: MAX_REQUESTS - 1])
    return {key: None for key in data if key not in kept} | {request.uid: request.encode()}
