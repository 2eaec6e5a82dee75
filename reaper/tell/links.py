"""The link in a notice. The portal has no login, so the link is the right to act, on one workload, for a week."""

import hashlib

import msgspec
from itsdangerous import BadData, URLSafeSerializer

from bailiff.times import DAY

KEY = "portal-key"  # in the credentials Secret
SHORTEST_KEY = 16
LIFETIME = 7 * DAY


class Claim(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    issued_at: int
    group: str = ""  # as in Identity


class Forged(ValueError):
    pass


class Expired(ValueError):
    pass


def link_to(portal_url: str, claim: Claim, key: str) -> str:
    return f"{portal_url}/w/{_signer(key).dumps(msgspec.to_builtins(claim))}"


def claim_in(token: str, key: str, now: float) -> Claim:
    """Raises Forged or Expired."""
    try:
        claim = msgspec.convert(_signer(key).loads(token), Claim)
    except (BadData, msgspec.ValidationError):
        raise Forged from None
    if now > claim.issued_at + LIFETIME:
        raise Expired
    return claim


def is_usable(key: str | None) -> bool:
    return len((key or "").strip()) >= SHORTEST_KEY


def _signer(key: str) -> URLSafeSerializer:
    return URLSafeSerializer(key.strip(), "gpu-bailiff link 1", signer_kwargs={"digest_method": hashlib.sha256})
