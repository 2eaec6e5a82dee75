"""Undoes a release, with the caller's own rights."""

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import Json, dig
from reaper.owners import record as r
from reaper.owners.kinds import ABORT, Kind


class NotRestorable(Exception):
    pass


async def restore(kube: Kube, kind: Kind, path: str) -> r.Reclaimed:
    """The record goes last, so a restore that is interrupted can be run again."""
    for last_try in (False, False, False, True):
        try:
            return await _restore(kube, kind, path)
        except ApiError as error:
            if error.status != 409 or last_try:  # its controller was writing its status
                raise
    raise AssertionError


async def _restore(kube: Kube, kind: Kind, path: str) -> r.Reclaimed:
    document = await kube.get(path, Json)
    namespace = document["metadata"]["namespace"]
    try:
        record = r.record_on(document)
    except ValueError as error:
        raise NotRestorable(str(error)) from None
    if record is None:
        raise NotRestorable("it carries no record of a reclaim")
    # Whoever can edit the workload can write this record, and an admin may be the one who acts on it.
    if kind.switch and record.field != kind.switch.path:
        raise NotRestorable(f"its record names {'.'.join(record.field)}, which is not how this kind is released")
    if not kind.switch and record.field[:1] != ("spec",) and record.field[:2] != ("metadata", "annotations"):
        raise NotRestorable("its record names a field that no reclaim sets")

    released = await r.still_released(kube, document, record)
    unpaused = bool(record.keda) and await _unpause(kube, namespace, record)
    if not released and not unpaused:
        raise NotRestorable(f"it is no longer released; the reclaim of {record.at} has already been undone")
    patch: Json = {}
    if record.kueue:
        await kube.patch(record.kueue.path(namespace), {"spec": {"active": True}})
    elif record.field == ABORT.path:
        await kube.create(r.COMMANDS.path(namespace), r.volcano_command(document, "ResumeJob"))
    elif released:
        patch = r.nested(record.field, record.before)
    body = r.guarded(patch, document, None)
    if unpaused or not patch:  # the write above has already set its controller to work
        del body["metadata"]["resourceVersion"]
    await kube.patch(path, body)
    return record


async def _unpause(kube: Kube, namespace: str, record: r.Reclaimed) -> bool:
    assert record.keda
    path = r.SCALED_OBJECTS.path(namespace, record.keda.name)
    if record.keda.before == "0" or dig(await kube.find(path, Json), *r.KEDA_PAUSE) != "0":
        return False
    await kube.patch(path, r.nested(r.KEDA_PAUSE, record.keda.before))
    return True
