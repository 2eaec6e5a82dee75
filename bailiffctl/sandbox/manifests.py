"""Small manifests for the demo, the tests and the benchmarks."""

from collections.abc import Mapping

from bailiff import names
from bailiff.kube.objects import Json
from bailiffctl.sandbox.gpus import ACTIVITY

ONE_GPU = {"nvidia.com/gpu": 1}


def pod(
    namespace: str,
    name: str,
    limits: Mapping[str, object] = ONE_GPU,
    *,
    activity: str = "",
    node: str = "",
    annotations: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    notes = dict(annotations or {}) | ({ACTIVITY: activity} if activity else {})
    metadata = {"name": name, "namespace": namespace, "labels": {"app": name, **(labels or {})}}
    container = {"name": "main", "image": "simulated", "resources": {"limits": dict(limits)}}
    placement = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | ({"annotations": notes} if notes else {}),
        "spec": {"containers": [container], **placement, **spec},
    }


def workload(kind: str, of: Json, **spec: object) -> Json:
    """A built-in kind of workload whose template is the pod `of`."""
    metadata = of["metadata"]
    template = {"metadata": {k: v for k, v in metadata.items() if k in ("labels", "annotations")}, "spec": of["spec"]}
    batch = kind in ("Job", "CronJob")
    body: Json = {"selector": {"matchLabels": {"app": metadata["name"]}}, "template": template}
    if batch:
        body = {"template": template | {"spec": of["spec"] | {"restartPolicy": "Never"}}}
    if kind == "CronJob":
        body = {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": body}}
    return {
        "apiVersion": "batch/v1" if batch else "apps/v1",
        "kind": kind,
        "metadata": {"name": metadata["name"], "namespace": metadata["namespace"]},
        "spec": body | spec,
    }


def plain(kind: str, name: str, namespace: str = "", **content: object) -> Json:
    """An object of the core group."""
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **content}


def policy(text: str) -> Json:
    return plain("ConfigMap", names.POLICY_CONFIGMAP, names.NAMESPACE, data={names.POLICY_KEY: text})
