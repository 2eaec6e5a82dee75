"""Faults in a policy that no single key shows."""

import math
import re
from collections.abc import Iterator

from bailiff import names
from bailiff.policy.model import DEFAULT_MODES, Auth, CustomOwner, Idle, Policy, Requests
from bailiff.text import quoted
from bailiff.times import format_duration

Fault = tuple[str, str]  # the key, and what is wrong with it

_STRICTNESS = {"off": 0, "warn": 1, "enforce": 2}


def inconsistencies(policy: Policy) -> Iterator[Fault]:
    yield from _idle("idle", policy.idle)
    yield from _profiles(policy)
    telemetry = policy.telemetry
    if telemetry.max_gap < telemetry.interval + telemetry.collect_interval:
        least = format_duration(telemetry.interval + telemetry.collect_interval)
        yield "telemetry.maxGap", f"it must cover interval plus collectInterval: use {least} or more"
    if telemetry.source == "prometheus" and not telemetry.prometheus.url:
        yield "telemetry.prometheus.url", "the source is prometheus, so a URL is needed"
    for label in telemetry.prometheus.selector:
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label):
            yield "telemetry.prometheus.selector", f"{quoted(label)} is not a Prometheus label name"
    if not (telemetry.prometheus.tenant or "").isprintable():
        yield "telemetry.prometheus.tenant", "it must be one line"
    for name in telemetry.__struct_fields__:
        if {} in getattr(getattr(telemetry, name), "selectors", ()):
            yield f"telemetry.{name}.selectors", "an empty selector would match every pod: name a label"
    yield from _auth("telemetry.exporter.auth", telemetry.exporter.auth)
    yield from _auth("telemetry.prometheus.auth", telemetry.prometheus.auth)
    for index, owner in enumerate(policy.owners):
        yield from _owner(f"owners[{index}]", owner)


def _owner(key: str, owner: CustomOwner) -> Iterator[Fault]:
    for name, given in (("field", bool(owner.field)), ("value", owner.value is not None)):
        if owner.act_on == "child" and given:
            yield f"{key}.{name}", "with actOn: child nothing is set on this kind: remove field and value, or actOn"
        elif owner.act_on == "self" and not given:
            yield f"{key}.{name}", "it is missing: give field and value, or say actOn: child to release what it makes"
    if owner.field and not re.fullmatch(r"(/spec(/[^/]+)+|/metadata/annotations/[^/]+)", owner.field):
        hint = "use a JSON pointer under /spec or /metadata/annotations, such as /spec/suspend"
        yield f"{key}.field", f"{quoted(owner.field)} is not allowed: {hint}"
    if owner.act_on == "child" and not owner.makes:
        yield f"{key}.makes", "actOn: child needs the kinds of its children, such as [Job]"
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+/[a-z0-9]+", owner.api_version):
        hint = "use a custom resource's group and version, such as example.com/v1"
        yield f"{key}.apiVersion", f"{quoted(owner.api_version)} is not allowed: {hint}"


def _idle(key: str, idle: Idle) -> Iterator[Fault]:
    if idle.timeout > idle.max_timeout:
        timeout, ceiling = format_duration(idle.timeout), format_duration(idle.max_timeout)
        yield f"{key}.timeout", f"{timeout} is above maxTimeout ({ceiling}): lower it, or raise maxTimeout"


def _auth(key: str, auth: Auth) -> Iterator[Fault]:
    if bool(auth.username) != bool(auth.password_key):
        yield key, "basic auth needs both username and passwordKey"
    if auth.username and auth.bearer_token_key:
        yield key, "use either bearerTokenKey or username, not both"


def _profiles(policy: Policy) -> Iterator[Fault]:
    taken = {names.FROM_USER, names.FROM_DEFAULT}
    for index, profile in enumerate(policy.profiles):
        key = f"profiles[{index}]"
        if profile.name in taken or not re.fullmatch(r"[\w.-]{1,63}", profile.name):
            hint = "use letters, digits and dashes, other than user, default or another profile's name"
            yield f"{key}.name", f"{quoted(profile.name)} is not allowed: {hint}"
        taken.add(profile.name)
        yield from _idle(f"{key}.idle", profile.idle)
        if profile.requests.extra_resources != policy.requests.extra_resources:
            yield (
                f"{key}.requests.extraResources",
                "this holds for the whole cluster: set it under the top-level requests",
            )
        if profile.requests != policy.requests and (profile.match.gpu_types or profile.match.node_labels):
            yield f"{key}.requests", "a pod has no node yet at admission, so a profile by hardware can set only idle"
        by_namespace = profile.match.namespaces or profile.match.namespace_labels
        if not by_namespace and (loosened := _loosened(policy.requests, profile.requests)):
            hint = "so it must match by namespaces or namespaceLabels: users choose their own labels and kinds"
            yield f"{key}.requests.{loosened}", f"this profile loosens requests, {hint}"


def _loosened(base: Requests, own: Requests) -> str | None:
    def most(requests: Requests) -> float:
        return math.inf if requests.max_gpus_per_pod is None else requests.max_gpus_per_pod

    looser = {
        "mode": _STRICTNESS[own.mode] < _STRICTNESS[base.mode],
        "maxGpusPerPod": most(own) > most(base),
        "maxOvercommit": own.max_overcommit > base.max_overcommit,
        "cardMemory": (own.card_memory or math.inf) > (base.card_memory or math.inf),
        # These two change how many cards a request counts as.
        "sharing": own.sharing != base.sharing and base.max_gpus_per_pod is not None,
        "memoryFactor": own.memory_factor < base.memory_factor,
    }
    for rule, mode in own.rules.items():
        looser[f"rules.{rule}"] = _STRICTNESS[mode] < _STRICTNESS[base.rules.get(rule, DEFAULT_MODES[rule])]
    return next((key for key, is_looser in looser.items() if is_looser), None)
