"""Who wrote a field, and when, from the API server's `managedFields`."""

from typing import Any

from bailiff import names
from bailiff.kube.client import MERGE, Kube
from bailiff.kube.objects import Json, dig
from bailiff.times import NEVER, parse_instant
from reaper.owners.kinds import Path
from reaper.people.links import Claim


def manager_of(claim: Claim) -> str:
    """Tells a workload's links apart, and gives none of them away."""
    return f"{names.PORTAL}-{claim.issued_at}"


class ThroughLink(Kube):
    """A client whose patches the API server puts down to one link."""

    def __init__(self, kube: Kube, claim: Claim) -> None:
        super().__init__()
        self.open = kube.open  # type: ignore[method-assign]
        self._manager = manager_of(claim)

    async def patch(self, path: str, body: Any, content_type: str = MERGE) -> Json:
        return await self.send("PATCH", path, body, content_type, {"fieldManager": self._manager})


def annotation(key: str) -> Path:
    return ("metadata", "annotations", key)


def writers(document: Json, field: Path) -> dict[str, float]:
    """The field's managers, each with the time of its last write to the object, which is never too early."""
    return {
        entry.get("manager", ""): parse_instant(entry["time"]) if entry.get("time") else NEVER
        for entry in dig(document, "metadata", "managedFields") or ()
        if dig(entry, "fieldsV1", *(f"f:{key}" for key in field)) is not None
    }


def written_by_another_since(document: Json, field: Path, claim: Claim) -> bool:
    """Other than through this link, since it was issued. In doubt it was."""
    found = writers(document, field)
    return not found or any(at >= claim.issued_at for name, at in found.items() if name != manager_of(claim))
