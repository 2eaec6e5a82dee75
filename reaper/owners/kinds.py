"""The table of owner kinds: what each one makes, and the one field that releases its GPUs.

The chart's `reaper.owners` value grants the matching rights; a test keeps the two in step.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from bailiff.kube.objects import Unstructured, dig
from bailiff.kube.resources import Resource
from bailiff.policy.model import CustomOwner

Path = tuple[str, ...]
NOW = "<the time of the reclaim>"


class Switch(NamedTuple):
    """Setting `path` to `value` releases the workload. Restoring puts back what was there."""

    path: Path
    value: bool | int | str
    outcome: str  # "It will be ..."

    def is_set(self, document: object) -> bool:
        found = dig(document, *self.path)
        return found is not None if self.value == NOW else bool(found == self.value)


class Kind(NamedTuple):
    api_version: str  # the usual one; an owner reference may name another version
    kind: str
    plural: str
    makes: tuple[str, ...]
    switch: Switch | None = None  # without one, the kind is followed but never touched
    objection: Callable[[Unstructured], str] = lambda _: ""  # why this one must not be released

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def resource(self, api_version: str = "") -> Resource:
        return Resource(api_version or self.api_version, self.plural)


def _ray_job(job: Unstructured) -> str:
    if job.spec.get("shutdownAfterJobFinishes") is True and not job.spec.get("clusterSelector"):
        return ""
    return "a RayJob can be suspended only with shutdownAfterJobFinishes and without a clusterSelector"


def _volcano_job(job: Unstructured) -> str:
    retries, most = job.status.get("retryCount") or 0, job.spec.get("maxRetry") or 3
    return "resuming it would use its last retry and fail it" if retries + 1 >= most else ""


SCALE = Switch(("spec", "replicas"), 0, "scaled to 0")
SUSPEND = Switch(("spec", "suspend"), True, "suspended")
END = Switch(("spec", "activeDeadlineSeconds"), 1, "ended")  # fails a Job, for good
# Volcano has no such field: a Command aborts the job, and this is where that shows.
ABORT = Switch(("status", "state", "phase"), "Aborted", "aborted")
_RUN_POLICY = Switch(("spec", "runPolicy", "suspend"), True, "suspended")
_POD = ("Pod",)

POD = Kind("v1", "Pod", "pods", ("Pod", "StatefulSet"))  # a LeaderWorkerSet's leader owns its workers
KINDS = (
    POD,
    Kind("apps/v1", "ReplicaSet", "replicasets", _POD, SCALE),
    Kind("apps/v1", "Deployment", "deployments", ("ReplicaSet",), SCALE),
    Kind("apps/v1", "StatefulSet", "statefulsets", _POD, SCALE),
    Kind("apps/v1", "DaemonSet", "daemonsets", _POD),
    Kind("batch/v1", "Job", "jobs", _POD, SUSPEND),
    Kind("batch/v1", "CronJob", "cronjobs", ("Job",)),
    Kind(
        "kubeflow.org/v1",
        "Notebook",
        "notebooks",
        ("StatefulSet",),
        Switch(("metadata", "annotations", "kubeflow-resource-stopped"), NOW, "stopped"),
    ),
    Kind(
        "kubeflow.org/v1beta1", "Workspace", "workspaces", ("StatefulSet",), Switch(("spec", "paused"), True, "paused")
    ),
    *(
        Kind("kubeflow.org/v1", kind, f"{kind.lower()}s", _POD, _RUN_POLICY)
        for kind in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
    ),
    Kind("kubeflow.org/v2beta1", "MPIJob", "mpijobs", ("Pod", "Job"), _RUN_POLICY),
    Kind("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", ("JobSet",), SUSPEND),
    Kind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", ("Job",), SUSPEND),
    Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", ("StatefulSet",), SCALE),
    Kind("ray.io/v1", "RayCluster", "rayclusters", ("Pod", "Job"), SUSPEND),
    Kind("ray.io/v1", "RayJob", "rayjobs", ("RayCluster", "Job"), SUSPEND, _ray_job),
    Kind("ray.io/v1", "RayService", "rayservices", ("RayCluster",), SUSPEND),
    Kind(
        "serving.kserve.io/v1beta1",
        "InferenceService",
        "inferenceservices",
        ("Deployment", "Service"),
        Switch(("metadata", "annotations", "serving.kserve.io/stop"), "true", "stopped"),
    ),
    # Knative has no hard stop, but KServe can sit above it.
    Kind("serving.knative.dev/v1", "Service", "services", ("Configuration",)),
    Kind("serving.knative.dev/v1", "Configuration", "configurations", ("Revision",)),
    Kind("serving.knative.dev/v1", "Revision", "revisions", ("Deployment",)),
    Kind("argoproj.io/v1alpha1", "Rollout", "rollouts", ("ReplicaSet",), SCALE),
    Kind("batch.volcano.sh/v1alpha1", "Job", "jobs", _POD, ABORT, _volcano_job),
)

Kinds = dict[tuple[str, str], Kind]  # by group and kind


def pointer_path(pointer: str) -> Path:
    return tuple(part.replace("~1", "/").replace("~0", "~") for part in pointer.split("/")[1:])


@lru_cache(maxsize=4)
def known_kinds(custom: tuple[CustomOwner, ...] = ()) -> Kinds:
    added = (
        Kind(o.api_version, o.kind, o.plural, o.makes, Switch(pointer_path(o.field), o.value, "released"))
        for o in custom
    )
    return {(kind.group, kind.kind): kind for kind in (*KINDS, *added)}
