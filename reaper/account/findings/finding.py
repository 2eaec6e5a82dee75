"""A finding as it is stored and shown."""

from collections.abc import Mapping

from msgspec import Struct

from reaper.model.documents import MutableStored, decompress

FINDINGS = "findings"  # the end of the ConfigMap's name, and the file in it


class Finding(Struct, frozen=True, gc=False):
    namespace: str
    kind: str
    name: str
    finding: str
    message: str
    since: str
    gpus: float  # the cards that it is about


class StoredFindings(MutableStored, rename="camel"):
    at: float = 0
    valid_for: float = 0
    findings: list[Finding] = []
    told: list[str] = []  # each a short workload UID and the name of a finding
    unworked: dict[str, int] = {}  # what NeverReclaimed has counted so far


def findings_in(files: Mapping[str, bytes] | None) -> StoredFindings:
    try:
        return decompress((files or {}).get(FINDINGS, b""), StoredFindings)
    except ValueError:
        return StoredFindings()
