"""The policy in force: the ConfigMap, plus the environment variables of k8s-gpu-cleaner-controller."""

from collections.abc import Mapping

from msgspec.structs import replace

from bailiff import names
from bailiff.policy.model import Policy
from bailiff.policy.parse import DEFAULTS, parse_policy
from bailiff.times import parse_timeout


def policy_from(data: Mapping[str, str] | None, environ: Mapping[str, str], *, strict: bool = True) -> Policy:
    """The policy in a ConfigMap's data; None stands for no ConfigMap. Raises ValueError."""
    if data is not None and names.POLICY_KEY not in data:
        found = ", ".join(sorted(data)[:5]) or "none"
        raise ValueError(f"the ConfigMap has no key {names.POLICY_KEY} (its keys: {found})")
    return policy_in_force(data[names.POLICY_KEY] if data else "", environ, strict=strict)


def policy_in_force(source: str | bytes, environ: Mapping[str, str], *, strict: bool = True) -> Policy:
    """The policy, with the environment's default timeout and further exemptions. Raises ValueError."""
    policy = parse_policy(source, _defaults(environ), strict=strict)
    label, _, value = environ.get("FORBID_DELETE_LABEL", "").partition(":")
    labels = dict(policy.exempt.labels)
    if label := label.strip():
        value = value.strip() or "*"
        # One key holds one value; where the two disagree, exempting more is the safe side.
        labels[label] = value if labels.get(label, value) == value else "*"
    exempt = replace(
        policy.exempt,
        workloads=policy.exempt.workloads + _items(environ.get("IMPORTANT_WORKLOADS", "")),
        gpu_types=policy.exempt.gpu_types + _items(environ.get("IGNORED_GPU_TYPES", "")),
        labels=labels,
    )
    return replace(policy, exempt=exempt)


def _defaults(environ: Mapping[str, str]) -> Policy:
    if not (interval := environ.get("GPU_UTIL_INTERVAL", "").strip()):
        return DEFAULTS
    try:
        timeout = parse_timeout(interval)
    except ValueError as error:
        raise ValueError(f"GPU_UTIL_INTERVAL: {error}") from None
    idle = replace(DEFAULTS.idle, timeout=timeout, max_timeout=max(timeout, DEFAULTS.idle.max_timeout))
    return replace(DEFAULTS, idle=idle)


def _items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())
