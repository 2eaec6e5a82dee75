"""Who the caller is, and which workload owners are the same person."""

from bailiff.kube.client import Kube
from bailiff.kube.objects import dig
from bailiff.kube.resources import Resource

_REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")


async def who_am_i(kube: Kube) -> str:
    review = await kube.create(_REVIEWS.path(), {"apiVersion": _REVIEWS.api_version, "kind": "SelfSubjectReview"})
    return str(dig(review, "status", "userInfo", "username") or "")


def same_person(owner: str, user: str) -> bool:
    """The API server prefixes an OIDC user with `oidc:` or `ISSUER#`. JupyterHub has no prefix, and often no domain."""
    if user.startswith("system:"):
        return owner == user
    plain = user.rpartition("#")[2].rpartition(":")[2].lower()
    return owner == user or owner.lower() in (plain, plain.partition("@")[0])
