"""How a share of a card is written in each sharing stack."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from bailiff import names
from bailiff.gpus import stacks as s
from bailiff.policy.model import Requests
from bailiff.quantities import Amount, format_amount


class Share(NamedTuple):
    """What a container wants of each of `devices` cards. At least one of `fraction` and `mib` is known."""

    fraction: Amount | None
    mib: int | None
    devices: int


class Site(NamedTuple):
    requests: Requests
    card_mib: int | None
    replica_resource: str  # time-slicing and MPS can rename it
    is_template: bool


class Native(NamedTuple):
    resources: dict[str, int]
    annotations: dict[str, str] = {}
    caveat: str = ""


class Untranslatable(Exception):
    pass


def _percent(share: Share) -> int:
    return math.ceil((share.fraction or 0) * 100)


def _card_mib(site: Site, remedy: str) -> int:
    if site.card_mib is None:
        raise Untranslatable(f"the size of a card is not known here. {remedy}, or have requests.cardMemory set")
    return site.card_mib


def _units(share: Share, site: Site, resource: str) -> int:
    mib = share.mib or (share.fraction or 0) * _card_mib(site, f"Add the annotation {names.GPU_MEMORY}, such as 8Gi")
    return math.ceil(Fraction(mib) / s.mib_per_unit(resource, site.requests))


def _one_card(share: Share) -> None:
    if share.devices > 1:
        raise Untranslatable(
            f"this stack shares only one card with a container. Ask for 1, or remove {names.GPU_MEMORY}"
        )


def _vcuda(share: Share, site: Site) -> Native:
    _one_card(share)
    core = _percent(share)
    if core == 100:
        return Native({s.VCUDA_CORE: 100})
    if not core:
        card = _card_mib(site, f"Add a share such as {s.NVIDIA_GPU}: 0.5")
        core = min(99, math.ceil(Fraction(100 * (share.mib or 0), card)))
    return Native({s.VCUDA_CORE: core, s.VCUDA_MEMORY: _units(share, site, s.VCUDA_MEMORY)})


def _memory_only(resource: str, share: Share, site: Site) -> Native:
    _one_card(share)
    return Native({resource: _units(share, site, resource)}, caveat="This is reserved, but not enforced.")


def _whole_cards(resource: str, share: Share, site: Site) -> Native:
    return Native({resource: share.devices}, caveat="Only whole cards are handed out here.")


def _counted_shares(own: s.Shares, share: Share, site: Site) -> Native:
    if own.writes_percentage and not share.mib:
        memory = {own.percentage: _percent(share)}
    else:
        memory = {own.memory: _units(share, site, own.memory)}
    # Where the stack adds a count of 1 to pods itself, ours in a template would hide a later edit to a whole card.
    count = 0 if own.adds_number and site.is_template and share.devices == 1 else share.devices
    return Native({own.number: count, **memory} | ({own.cores: _percent(share)} if own.cores else {}))


def _kai(share: Share, site: Site) -> Native:
    size = {s.KAI_MEMORY: str(share.mib)} if share.mib else {s.KAI_FRACTION: format_amount(share.fraction or 0)}
    count = {s.KAI_DEVICES: str(share.devices)} if share.devices > 1 else {}
    return Native({}, size | count, "This is reserved, but not enforced.")


def _replicas(caveat: str) -> Callable[[Share, Site], Native]:
    return lambda share, site: Native({site.replica_resource: share.devices}, caveat=caveat)


class Target(NamedTuple):
    write: Callable[[Share, Site], Native]
    # What becomes of a container whose limit is dropped for its lower request. Empty where that is not allowed.
    above_fraction: str = ""  # for a fraction of nvidia.com/gpu
    above_own: dict[str, str] = {}  # for the stack's own resources
    counts_shares: bool = False  # a whole nvidia.com/gpu is a share too, so `above_fraction` holds for it


_CAPPED = "the container is capped at its request"
_THROTTLED = "the container is throttled to its request when the card is in demand"
_UNENFORCED = "nothing caps the container, so it may use more while the card has room"


def _target_from(row: s.Traits) -> Target:
    own = row.shares
    if own.number:
        above_own = {own.memory: _CAPPED, own.percentage: _CAPPED, own.cores: _THROTTLED}
        above_own[own.number] = "the container sees only the cards that it requests"
        return Target(partial(_counted_shares, own), _CAPPED, above_own, counts_shares=own.number == s.NVIDIA_GPU)
    if own.memory:
        return Target(partial(_memory_only, own.memory), _UNENFORCED, {own.memory: _UNENFORCED})
    return Target(partial(_whole_cards, row.whole[0]))


# Every other stack's target follows from its row.
_UNUSUAL = {
    "time-slicing": Target(
        _replicas("A replica takes turns on a card: neither its share nor its memory is guaranteed."),
        _UNENFORCED,
        {s.NVIDIA_SHARED: "the container gets only the replicas that it requests"},
        counts_shares=True,
    ),
    "mps": Target(
        _replicas("A replica is a fixed, equal part of a card, whatever was asked."),
        "the container is capped at its replica's part of the card",
        counts_shares=True,
    ),
    "vcuda": Target(_vcuda, above_own={s.VCUDA_MEMORY: _CAPPED}),  # its cores really burst: see conversion.py
    "kai": Target(_kai, _UNENFORCED),
}
BY_SHARING = _UNUSUAL | {
    name: _target_from(s.STACKS[s.Stack(name)]) for name in s.SHARING_STACKS if name not in _UNUSUAL
}


def without_limit(resource: str, sharing: str, *, is_fraction: bool) -> str:
    """What becomes of a container whose limit of this resource is dropped. Empty for a whole device."""
    target = BY_SHARING.get(sharing)
    if resource == s.NVIDIA_GPU:
        return target.above_fraction if target and (is_fraction or target.counts_shares) else ""
    return next((row.above_own[resource] for row in BY_SHARING.values() if resource in row.above_own), "")
