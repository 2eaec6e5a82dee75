"""What we keep of claims, their templates and device classes: the few fields that we read, in the shape of v1."""

from bailiff.kube.objects import Json, Meta, Unstructured, dig

_REQUEST_KEYS = ("deviceClassName", "count", "adminAccess")
_RESULT_KEYS = ("driver", "pool", "device", "adminAccess")


def slim_claim(item: Unstructured) -> Unstructured:
    """Takes any of the three kinds. Their selectors and configuration can fill a megabyte."""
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
