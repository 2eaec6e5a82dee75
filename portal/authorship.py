"""Who wrote a field, and when, from the API server's `managedFields`."""

from typing import Any

from bailiff import names
from bailiff.kube.client import MERGE, Kube
from bailiff.kube.objects import Json, dig
from bailiff.times import NEVER, parse_instant
from reaper.model.kinds import Path
from reaper.tell.links import Claim


def manager_of(claim: Claim) -> str:
    """The field manager for writes through this link. It tells a workload's links apart without revealing any."""
    return f"{names.PORTAL}-{claim.issued_at}"


class ThroughLink(Kube):
    """A client whose patches carry one link's field manager, so that `managedFields` shows which link wrote what."""

    def __init__(self, kube: Kube, claim: Claim) -> None:
        super().__init__()
        self.open = kube.open  # type: ignore[method-assign]
        self._manager = manager_of(claim)

    async def patch(self, path: str, body: Any, content_type: str = MERGE) -> Json:
        return await self.send("PATCH", path, body, content_type, {"fieldManager": self._manager})


def annotation(key: str) -> Path:
    return ("metadata", "annotations", key)


def writers(document: Json, field: Path) -> dict[str, float]:
    """The field's managers, each with the time of its last write to the object. The field was set then or earlier."""
    return {
        entry.get("manager", ""): parse_instant(entry["time"]) if entry.get("time") else NEVER
        for entry in dig(document, "metadata", "managedFields") or ()
        if dig(entry, "fieldsV1", *(f"f:{key}" for key in field)) is not None
    }


def written_by_another_since(document: Json, field: Path, claim: Claim) -> bool:
    """Whether the field was written since the link was issued, other than through that link. True if in doubt."""
    found = writers(document, field)
    return not found or any(at >= claim.issued_at for name, at in found.items() if name != manager_of(claim))
