"""Records who submitted a custom resource, since its pods are created by an operator's account."""

from bailiff import names
from bailiff.kube.objects import Json, Meta
from webhook.patch import annotations_patch

_BUILT_IN_GROUPS = ("", "apps", "batch")


def is_custom(group: str) -> bool:
    return group not in _BUILT_IN_GROUPS


def stamp_patch(new: Meta, old: Meta | None, username: str) -> list[Json]:
    """The stamp is set at creation and never changes: KServe copies annotations to its pods, and would restart them."""
    person = "" if username.startswith("system:") else username
    submitter = old.annotations.get(names.OWNER) if old else person
    if not submitter or new.annotations.get(names.OWNER) == submitter:
        return []
    return list(annotations_patch("", new, {**new.annotations, names.OWNER: submitter}))
