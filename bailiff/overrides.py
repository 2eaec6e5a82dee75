"""Which idle timeout is in force, for the webhook's stamp and the reaper alike."""

from collections.abc import Mapping
from typing import NamedTuple

from bailiff import names
from bailiff.policy.model import Profile
from bailiff.times import format_duration, parse_timeout


class TimeoutInForce(NamedTuple):
    seconds: float
    source: str  # in words, for messages
    fault: str = ""  # why the annotation was not taken as written


def timeout_in_force(workload: Mapping[str, str], pod: Mapping[str, str], profile: Profile) -> TimeoutInForce:
    """From the annotations of the top-level workload (empty for a bare pod) and of the pod."""
    idle = profile.idle
    policy = "the default policy" if profile.name == names.FROM_DEFAULT else f"profile {profile.name}"
    on_workload = names.IDLE_TIMEOUT in workload
    text = (workload if on_workload else pod).get(names.IDLE_TIMEOUT)
    if text is None:
        return TimeoutInForce(idle.timeout, policy)
    source = f"the {'workload' if on_workload else 'pod'}'s annotation"
    try:
        seconds = parse_timeout(text)
    except ValueError as error:
        # A typo must not cost someone a run, nor buy them forever.
        fault = f"{names.IDLE_TIMEOUT}: {error}. It counts as {format_duration(idle.max_timeout)}."
        return TimeoutInForce(idle.max_timeout, f"maxTimeout, as {source} is unreadable", fault)
    if not on_workload and pod.get(names.TIMEOUT_FROM, names.FROM_USER) != names.FROM_USER and seconds <= idle.timeout:
        return TimeoutInForce(idle.timeout, policy)
    if seconds > idle.max_timeout:
        return TimeoutInForce(idle.max_timeout, f"maxTimeout, which caps {source}")
    return TimeoutInForce(seconds, source)
