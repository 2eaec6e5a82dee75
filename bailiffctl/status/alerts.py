"""Warnings about the report itself: a stopped reaper, a pause, a hold, or something that could not be read."""

from collections.abc import Iterator

from bailiff import names
from bailiff.times import format_instant
from bailiffctl.status.fleet import Fleet, Topic
from bailiffctl.status.rows import Alert, PodRow, instant_or_none
from reaper.model.reasons import Reason
from reaper.model.reclaims import EVERYWHERE

_WITHOUT: dict[Topic, str] = {
    "nodes": "The nodes are unknown, so a shared GPU may count as a whole one",
    "policy": "The policy is unknown, and with it what is enforced",
    "namespaces": "The namespaces' labels are unknown, and with them what is enforced",
    "state": "Utilisation, past reclaims and holds are unknown",
    "sweeps": "The time of the reaper's last sweep is unknown",
    "findings": "The findings are unknown",
    "jobs": "The number of Jobs is unknown",
    "claims": "GPUs that are held through claims are not counted",
}


def describe_unknown(fleet: Fleet) -> dict[str, str]:
    return {topic: f"{_WITHOUT[topic]}: {cause}." for topic, cause in fleet.unknown.items()}


def list_alerts(fleet: Fleet, pods: list[PodRow]) -> Iterator[Alert]:
    """If the policy or the state cannot be read, a pause or a hold is inferred from the pods' verdicts."""
    verdicts = {pod.verdict for pod in pods}
    if fleet.last_sweep.silent:
        since = instant_or_none(fleet.last_sweep.seen_at)
        remedy = f"Verdicts may be old. See: kubectl logs -n {names.NAMESPACE} deployment/{names.REAPER}"
        yield Alert("ReaperSilent", "The reaper has not been seen", since, remedy)
    if fleet.policy.safety.paused or ("policy" in fleet.unknown and Reason.PAUSED in verdicts):
        yield Alert(Reason.PAUSED, "Every reclaim is paused", None, "The policy sets safety.paused.")
    remedy = "Many busy workloads went quiet together. If that is no outage, an admin runs: gpu-bailiff lift-hold"
    if hold := fleet.state and fleet.state.hold:
        scopes = {
            scope: at
            for scope, at in hold.began.items()
            if not fleet.namespace or scope in (EVERYWHERE, fleet.namespace)
        }
        if scopes:
            held = "Reclaims" if EVERYWHERE in scopes else f"Some reclaims in {', '.join(sorted(scopes))}"
            yield Alert(Reason.MASS_IDLE_HOLD, f"{held} are held", format_instant(min(scopes.values())), remedy)
    elif "state" in fleet.unknown and Reason.MASS_IDLE_HOLD in verdicts:
        yield Alert(Reason.MASS_IDLE_HOLD, "Some reclaims are held", None, remedy)
