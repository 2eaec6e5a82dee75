"""The certificate Secret's content, and the next step of its rotation.

One invariant: every published caBundle trusts every leaf that any replica may be serving. So a new CA is published
beside the old one, read back, and given time to spread before it signs anything; the old one stays until it expires.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from bailiff import names
from bailiff.times import HOUR, format_instant, parse_instant
from certs.issue import KeyPair, check_pair, expiry, issue_ca, issue_leaf

HOSTS = (f"{names.WEBHOOK}.{names.NAMESPACE}.svc", f"{names.WEBHOOK}.{names.NAMESPACE}.svc.cluster.local")


class Lifetimes(NamedTuple):
    leaf: float
    ca: float

    @property
    def spread(self) -> float:
        """How long a published CA is given to reach every API server."""
        return min(self.ca / 8, HOUR)

    @property
    def tick(self) -> float:
        return min(self.leaf / 20, self.ca / 40, 60)


@dataclass(frozen=True)
class Material:
    ca: KeyPair
    leaf: KeyPair
    next_ca: KeyPair | None = None
    next_published: float | None = None  # when the next CA was read back from the webhook configurations
    retired_ca: bytes = b""

    @property
    def bundle(self) -> bytes:
        return self.retired_ca + self.ca.certificate + (self.next_ca.certificate if self.next_ca else b"")

    def to_secret(self) -> dict[str, bytes]:
        data = {
            "version": b"1",
            "ca.crt": self.ca.certificate,
            "ca.key": self.ca.key,
            "tls.crt": self.leaf.certificate,
            "tls.key": self.leaf.key,
            "next-ca.crt": self.next_ca.certificate if self.next_ca else b"",
            "next-ca.key": self.next_ca.key if self.next_ca else b"",
            "next-published": format_instant(self.next_published).encode() if self.next_published else b"",
            "retired-ca.crt": self.retired_ca,
        }
        return {key: value for key, value in data.items() if value}

    @classmethod
    def from_secret(cls, data: Mapping[str, bytes]) -> "Material":
        """Raises ValueError."""

        def pair(name: str) -> KeyPair:
            return KeyPair(data.get(f"{name}.crt", b""), data.get(f"{name}.key", b""))

        ca, leaf, next_ca = pair("ca"), pair("tls"), pair("next-ca") if "next-ca.crt" in data else None
        check_pair(ca, ca)
        check_pair(leaf, ca)
        if next_ca:
            check_pair(next_ca, next_ca)
        if retired := data.get("retired-ca.crt", b""):
            expiry(retired)
        published = parse_instant(data["next-published"].decode()) if "next-published" in data else None
        return cls(ca, leaf, next_ca, published, retired)


def next_step(material: Material | None, published: bool, lifetimes: Lifetimes, now: float) -> Material:
    """The same material when nothing is due. `published` says whether every hook carries its bundle."""
    if material is None or material.ca.expires <= now:
        ca = issue_ca(now, lifetimes.ca)
        return Material(ca, issue_leaf(ca, HOSTS, now, lifetimes.leaf))
    if material.retired_ca and expiry(material.retired_ca) < now:
        return replace(material, retired_ca=b"")
    if material.next_ca is None:
        if material.ca.expires - now < lifetimes.ca / 2:
            return replace(material, next_ca=issue_ca(now, lifetimes.ca))
    elif published and material.next_published is None:
        return replace(material, next_published=now)
    elif published and now - (material.next_published or now) >= lifetimes.spread:
        leaf = issue_leaf(material.next_ca, HOSTS, now, lifetimes.leaf)
        return Material(material.next_ca, leaf, retired_ca=material.ca.certificate)
    if material.leaf.expires - now < lifetimes.leaf / 2 and material.leaf.expires < material.ca.expires:
        return replace(material, leaf=issue_leaf(material.ca, HOSTS, now, lifetimes.leaf))
    return material
