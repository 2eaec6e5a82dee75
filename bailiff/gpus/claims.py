"""GPUs asked for and held through Dynamic Resource Allocation."""

from collections.abc import Mapping

from msgspec import Struct

from bailiff.gpus.demand import Ask
from bailiff.gpus.stacks import STACKS, Stack
from bailiff.kube.objects import Json, Meta, Pod, PodClaim, Unstructured, dig

Objects = Mapping[tuple[str, str], Unstructured]

DRIVERS = tuple(row.driver for row in STACKS.values() if row.driver)
_CLASSES = (*DRIVERS, "mig.nvidia.com", "vfio.gpu.nvidia.com")
_REQUEST_KEYS = ("deviceClassName", "count", "adminAccess")
_RESULT_KEYS = ("driver", "pool", "device", "adminAccess")


class Claims(Struct, frozen=True):
    """Claims, claim templates and device classes, by namespace and name."""

    claims: Objects = {}
    templates: Objects = {}
    classes: Objects = {}

    def devices_asked(self, namespace: str, reference: PodClaim) -> int:
        """0 for a claim that does not exist yet: it may be created after the pod."""
        if reference.resource_claim_name:
            claim = self.claims.get((namespace, reference.resource_claim_name))
            spec = claim.spec if claim else None
        else:
            template = self.templates.get((namespace, reference.resource_claim_template_name))
            spec = template.spec.get("spec") if template else None
        # With `All` or alternatives the number is known only after allocation, so this is the least it can be.
        return sum(
            min(map(self._gpus, request.get("firstAvailable") or [request.get("exactly") or request]))
            for request in dig(spec, "devices", "requests") or []
        )

    def ask(self, namespace: str, references: tuple[PodClaim, ...]) -> Ask | None:
        distinct = {reference.resource_claim_name or reference: reference for reference in references}
        devices = sum(self.devices_asked(namespace, reference) for reference in distinct.values())
        return Ask(Stack.DRA, devices, devices) if devices else None

    def _gpus(self, request: Json) -> int:
        name = request.get("deviceClassName", "")
        device_class = self.classes.get(("", name))
        selectors = device_class.spec.get("selectors") or [] if device_class else []
        # Admins can name their own classes, so those count by the driver that they select.
        expressions = [dig(selector, "cel", "expression") or "" for selector in selectors]
        by_driver = any(f"{q}{driver}{q}" in text for text in expressions for driver in DRIVERS for q in "'\"")
        return (
            int(request.get("count") or 1) if (name in _CLASSES or by_driver) and not request.get("adminAccess") else 0
        )


def has_unread_claim(pod: Pod, claims: Objects) -> bool:
    """For a bound pod, whose claims have all been allocated. An empty name in its status means: none needed."""
    made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
    for reference in pod.spec.resource_claims:
        name = reference.resource_claim_name or made.get(reference.name)
        claim = claims.get((pod.metadata.namespace, name or ""))
        if name != "" and not (claim and "allocation" in claim.status):
            return True
    return False


def allocated_devices(pod: Pod, claims: Objects, drivers: tuple[str, ...] = DRIVERS) -> frozenset[str]:
    """The GPUs in the pod's claims, each as pool/device."""
    references = pod.spec.resource_claims + pod.status.resource_claim_statuses
    held = [claims.get((pod.metadata.namespace, reference.resource_claim_name)) for reference in references]
    return frozenset(
        f"{result.get('pool')}/{result.get('device')}"
        for claim in held
        if claim
        for result in dig(claim.status, "allocation", "devices", "results") or []
        if result.get("driver") in drivers and not result.get("adminAccess")
    )


def slim_claim(item: Unstructured) -> Unstructured:
    """What we read of a claim, a template or a class, in the shape of v1. The rest can fill a megabyte."""
    spec = {"spec": _requests(item.spec["spec"])} if "spec" in item.spec else _requests(item.spec)
    spec |= _only(item.spec, ("selectors",))  # a class's
    results = [_only(result, _RESULT_KEYS) for result in dig(item.status, "allocation", "devices", "results") or ()]
    status = {"allocation": {"devices": {"results": results}}} if "allocation" in item.status else {}
    return Unstructured(Meta(item.metadata.name, item.metadata.namespace), spec=spec, status=status)


def _requests(spec: Json) -> Json:
    requests = [
        {"firstAvailable": [_only(choice, _REQUEST_KEYS) for choice in request["firstAvailable"]]}
        if request.get("firstAvailable")
        else {"exactly": _only(request.get("exactly") or request, _REQUEST_KEYS)}  # v1beta1 has no `exactly`
        for request in dig(spec, "devices", "requests") or ()
    ]
    return {"devices": {"requests": requests}} if requests else {}


def _only(fields: Json, keys: tuple[str, ...]) -> Json:
    return {key: fields[key] for key in keys if key in fields}
