"""Translates a pod or a template, minding what was translated before."""

import msgspec
from msgspec import Struct

from bailiff import names
from bailiff.gpus.stacks import NVIDIA_GPU, NVIDIA_SHARED
from bailiff.policy.model import Requests
from bailiff.quantities import parse_quantity
from webhook.facts import Cluster, Violation
from webhook.objects import Template
from webhook.translation import fields as f
from webhook.translation.conversion import Conversion
from webhook.translation.targets import Site


class Record(Struct, frozen=True):
    """What a translation replaced, so that the next edit can replace the translation.

    `kubectl apply` and Helm send the user's request beside whatever we generated from it before.
    """

    version: int
    sharing: str
    asked: f.Fields
    made: f.Fields

    def encode(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()

    def generated(self, key: str, value: str) -> bool:
        return key not in self.asked and self.made.get(key) == value


def record_of(pod: Template) -> Record | None:
    """Users can write the annotation too, so one that makes no sense is no record."""
    if names.TRANSLATED not in pod.metadata.annotations:
        return None
    try:
        record = msgspec.json.decode(pod.metadata.annotations[names.TRANSLATED], type=Record)
        for fields in (record.asked, record.made):
            for key, value in fields.items():
                if f.container_of(key):
                    parse_quantity(value)
    except (ValueError, RecursionError):
        return None
    return record if record.version == 1 else None


def recover(current: f.Fields, record: Record, containers: list[str], applied: f.Fields | None) -> f.Fields:
    """What the user is asking for now. `applied` is their file's own fields, where the update shows them."""
    if applied is not None:
        return {key: value for key, value in current.items() if key in applied or not record.generated(key, value)}
    changed = [key for key, value in f.changes(record.made, current) if value is not None]
    resent = any(key.endswith((f" {NVIDIA_GPU}", f" {names.GPU_MEMORY}")) for key in changed)
    if not resent and any(key in record.made and key not in record.asked for key in changed):
        return current  # they have edited the translation itself, which makes it theirs
    asked: f.Fields = {}
    for name in [None, *containers]:
        own = f.of_container(current, name)
        if name and own == f.of_container(record.made, name):
            asked |= f.of_container(record.asked, name)
        else:
            asked |= {key: value for key, value in own.items() if not record.generated(key, value)}
    return asked


class Translation(Struct, frozen=True):
    pod: Template
    notes: list[str]
    violations: list[Violation]


def translate(
    pod: Template,
    requests: Requests,
    cluster: Cluster,
    *,
    kind: str,
    stored: Template | None = None,
    applied: Template | None = None,
) -> Translation:
    """`stored` is the template before this update; `applied` is the one in the user's file, where that is known."""
    extra = requests.extra_resources
    earlier = record_of(stored) if stored else None
    annotations = pod.metadata.annotations
    if (
        not earlier
        and names.GPU_MEMORY not in annotations
        and names.TRANSLATED not in annotations
        and _plain_resources(pod)
    ):
        return Translation(pod, [], [])
    current = f.read(pod, extra)
    record = record_of(pod)
    if stored and not applied and current == f.read(stored, extra) and record == earlier:
        return Translation(pod, [], [])  # changing the template now would restart the pods for nothing
    if record and not stored and _limits(current) == _limits(record.made) and _plain_resources(pod):
        return Translation(pod, [], [])  # the pod comes from a translated template, or has been here before
    if (
        not record
        and earlier
        and any(f.container_of(key) and earlier.generated(key, value) for key, value in current.items())
    ):
        record = earlier  # a file that drops its last annotation makes kubectl remove ours too
    containers = [container.name for container in pod.containers]
    in_file = f.read(applied, extra) if applied and not record_of(applied) else None
    asked = recover(current, record, containers, in_file) if record else current

    # The same request keeps its translation though the cards have changed since. A Job's cannot change at all.
    if earlier and earlier.asked == asked and (earlier.sharing == requests.sharing or kind == "Job"):
        return Translation(
            f.annotate(f.write(pod, current, earlier.made), {names.TRANSLATED: earlier.encode()}), [], []
        )

    site = Site(requests, cluster.card(requests).mib, _replica_resource(cluster), is_template=kind != "Pod")
    conversion = Conversion(asked, containers, site)
    made = conversion.made
    text = Record(1, requests.sharing, asked, made).encode() if made != asked else None
    return Translation(
        f.annotate(f.write(pod, current, made), {names.TRANSLATED: text}), conversion.notes, conversion.violations
    )


def _limits(fields: f.Fields) -> f.Fields:
    """The fields without the resource requests, which Kubernetes fills in on pods."""
    return {key: value for key, value in fields.items() if " requests " not in key}


def _plain_resources(pod: Template) -> bool:
    """Whether the API server would take the resources as they are. For most pods, this settles it quickly."""
    for container in pod.containers:
        limits, requests = container.resources.limits, container.resources.requests
        for name, value in requests.items():
            if "/" in name and limits.get(name) != value:
                return False
        for name, value in limits.items():
            if "/" in name and parse_quantity(value) % 1:
                return False
    return True


def _replica_resource(cluster: Cluster) -> str:
    renamed = cluster.fleet and any(NVIDIA_SHARED in node.resources for node in cluster.fleet.shapes)
    return NVIDIA_SHARED if renamed else NVIDIA_GPU
