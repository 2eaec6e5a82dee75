"""What Kubeflow's own culler has seen of a notebook's kernels. With culling off it writes nothing, and is ignored."""

from collections.abc import Sequence

from bailiff.kube.objects import Unstructured, dig
from bailiff.policy.model import Policy
from bailiff.times import MINUTE, parse_instant
from reaper.model.signs import Life, Sign, SourceHealth
from reaper.model.workloads import Workload
from reaper.observe.signs.sources import Survey

LAST_ACTIVITY = "notebooks.kubeflow.org/last-activity"
LAST_CHECK = "notebooks.kubeflow.org/last_activity_check_timestamp"
_CHECKED_WITHIN = 15 * MINUTE  # the culler's period is one minute, unless an admin has raised it


class KubeflowSource:
    async def read(self, workloads: Sequence[Workload], policy: Policy, now: float) -> Survey:
        notebooks = [w for w in workloads if w.top.item.api_version.startswith("kubeflow.org/")]
        lives = {w.uid: life for w in notebooks if (life := life_of(w.top.item, policy.telemetry.max_gap, now))}
        fault = next((life.doubt for life in lives.values() if life.doubt), "")
        asked = any(w.top.item.kind in ("Notebook", "Workspace") for w in notebooks)
        return Survey(lives, [SourceHealth("Kubeflow's culler", bool(lives), fault)] if asked else [])


def life_of(notebook: Unstructured, max_gap: float, now: float) -> Life | None:
    annotations, activity = notebook.metadata.annotations, notebook.status.get("activity")
    try:
        if LAST_ACTIVITY in annotations:
            active = parse_instant(annotations[LAST_ACTIVITY])
            checked = parse_instant(annotations[LAST_CHECK]) if LAST_CHECK in annotations else now
        elif dig(activity, "lastUpdate"):  # a Workspace, in milliseconds
            active, checked = ((dig(activity, key) or 0) / 1000 for key in ("lastActivity", "lastUpdate"))
        else:
            return None
    except (ValueError, TypeError):
        return Life(doubt="Kubeflow's record of its last activity cannot be read")
    stale = now - checked > max(max_gap, _CHECKED_WITHIN)
    return Life(Sign(active, "Kubeflow saw activity in it"), "Kubeflow's culler has stopped checking it" * stale)
