"""The annotations that the webhook puts on a new GPU pod, and what it tells the submitter."""

from collections.abc import Mapping

from bailiff import names
from bailiff.overrides import timeout_in_force
from bailiff.policy.model import Profile
from bailiff.times import NEVER, format_duration, format_instant
from webhook.rules import overrides


def stamp(annotations: Mapping[str, str], profile: Profile) -> dict[str, str]:
    default = format_duration(profile.idle.timeout)
    # The second case is our own stamp, seen again when the API server calls the hook twice.
    if names.IDLE_TIMEOUT not in annotations or (
        annotations[names.IDLE_TIMEOUT] == default and annotations.get(names.TIMEOUT_FROM) == profile.name
    ):
        return {names.IDLE_TIMEOUT: default, names.TIMEOUT_FROM: profile.name}
    return {names.TIMEOUT_FROM: names.FROM_USER}


def cap(annotations: Mapping[str, str], profile: Profile, now: float) -> tuple[dict[str, str], list[str]]:
    """For a controller's pod, where a denial would reach nobody and stop the workload. Returns changes and warnings."""
    changes, warnings = {}, []
    ceiling = profile.idle.max_timeout
    for finding in overrides.check(annotations, profile.idle, now):
        if finding.field == names.IDLE_TIMEOUT:
            changes[finding.field] = format_duration(ceiling)
        elif ceiling != NEVER:
            changes[finding.field] = format_instant(now + ceiling)
        warnings.append(f"{finding} It counts as {changes.get(finding.field, 'never')}.")
    return changes, warnings


def rule_in_words(workload: Mapping[str, str], pod: Mapping[str, str], profile: Profile) -> str:
    timeout = timeout_in_force(workload, pod, profile)
    if timeout.seconds == NEVER:
        return f"idle GPUs are not reclaimed from this workload ({timeout.source})."
    after = f"GPUs idle for {format_duration(timeout.seconds)} ({timeout.source})"
    outcome = "are reclaimed, after a warning" if profile.idle.mode == "enforce" else "are reported, not yet reclaimed"
    ceiling = profile.idle.max_timeout
    limit = "" if ceiling == NEVER else f", up to {format_duration(ceiling)}"
    return f"{after} {outcome}. To change that time, set the annotation {names.IDLE_TIMEOUT}{limit}."
