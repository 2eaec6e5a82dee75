"""What a translation replaced, so that the next edit can replace the translation.

`kubectl apply` and Helm send the user's request beside whatever we generated from it before.
"""

import msgspec

from bailiff import names
from bailiff.gpus.stacks import NVIDIA_GPU
from bailiff.quantities import parse_quantity
from webhook.objects import Template
from webhook.translation import fields as f


class Record(msgspec.Struct, frozen=True):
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
