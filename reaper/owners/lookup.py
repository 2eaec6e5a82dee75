"""Two ways to read owners: from watches for every sweep, and straight from the API server for a decision."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator

import structlog
from msgspec.structs import replace

from bailiff.kube.client import ApiError, Kube
from bailiff.kube.objects import OwnerReference, Unstructured
from bailiff.kube.resources import Resource
from bailiff.kube.watch import Cache
from reaper.owners.chain import Chain, Link, Unavailable, chain_of
from reaper.owners.kinds import Kind, Kinds, has_condition

log = structlog.get_logger()

_LIST_FROM = 20  # missing owners of one kind, above which one list is cheaper than a read of each
_RETRY_SWEEPS = 10
_SPEC_KEYS = (
    "selector",
    "persistentVolumeClaimRetentionPolicy",
    "concurrencyPolicy",
    "shutdownAfterJobFinishes",
    "clusterSelector",
    "maxRetry",
    "scale",
    "inferencePlatform",
)
_STATUS_KEYS = ("retryCount", "jobDeploymentStatus", "activity")
_ANNOTATION_PREFIXES = ("gpu-bailiff/", "notebooks.kubeflow.org/")


class LiveOwners:
    """Reads each kind once, in one namespace or (with none) in all."""

    def __init__(self, kube: Kube, kinds: Kinds, namespace: str) -> None:
        self._kube, self._kinds, self._namespace = kube, kinds, namespace
        self._lists: dict[Resource, dict[str, Unstructured] | None] = {}

    async def chains(self, starts: list[Link]) -> list[Chain]:
        """Raises ApiError when the cluster does not answer."""
        while True:
            missing: set[Resource] = set()

            def find(kind: Kind, _namespace: str, reference: OwnerReference) -> Unstructured | Unavailable:
                resource = kind.resource(reference.api_version)
                if resource not in self._lists:
                    missing.add(resource)  # noqa: B023 - used within this round
                owners = self._lists.get(resource)
                owner = Unavailable.UNREADABLE if owners is None else owners.get(reference.uid, Unavailable.GONE)
                # Lists of built-in kinds leave out their items' kind.
                return owner if isinstance(owner, Unavailable) else _typed(owner, reference)

            chains = [chain_of(start, self._kinds, find) for start in starts]
            if not missing:
                return chains
            for resource in missing:
                try:
                    items = await self._kube.list(resource.path(self._namespace), Unstructured)
                    self._lists[resource] = {item.metadata.uid: item for item in items}
                except ApiError as error:
                    if error.status not in (403, 404):
                        raise
                    self._lists[resource] = None


class CachedOwners:
    """Watches a kind once some holder has it as an owner, and keeps only the objects that are owners of holders."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._caches: dict[Resource, tuple[Cache[Unstructured], asyncio.Task[None]]] = {}
        self._wanted: set[str] = set()
        self._unavailable: dict[str, Unavailable] = {}
        self._sweeps = 0

    def close(self) -> None:
        for _, task in self._caches.values():
            task.cancel()

    async def chains(self, starts: list[Link], kinds: Kinds) -> list[Chain]:
        self._sweeps += 1
        if self._sweeps % _RETRY_SWEEPS == 0:
            self._unavailable = {uid: why for uid, why in self._unavailable.items() if why is Unavailable.GONE}
        used: set[str] = set()
        missing: dict[Resource, dict[tuple[str, str], OwnerReference]] = defaultdict(dict)

        def find(kind: Kind, namespace: str, reference: OwnerReference) -> Unstructured | Unavailable:
            used.add(reference.uid)
            resource = kind.resource(reference.api_version)
            entry = self._caches.get(resource)
            if (
                entry
                and (owner := entry[0].items.get((namespace, reference.name)))
                and owner.metadata.uid == reference.uid
            ):
                return owner if owner.kind else _typed(owner, reference)
            if (key := f"{reference.uid} {namespace} {reference.name} {resource}") in self._unavailable:
                used.add(key)
                return self._unavailable[key]
            missing[resource][namespace, key] = reference
            return Unavailable.UNREADABLE

        chains = [chain_of(start, kinds, find) for start in starts]
        for _ in range(8):  # a round for each level of owners
            if not missing:
                break
            self._wanted |= used
            for resource in list(missing):
                await self._load(resource, missing.pop(resource))
            chains = [c if c[-1].kind else chain_of(c[0], kinds, find) for c in chains]
        self._wanted = used
        self._unavailable = {key: why for key, why in self._unavailable.items() if key in used}
        for cache, _ in self._caches.values():
            for key in [key for key, item in cache.items.items() if item.metadata.uid not in used]:
                del cache.items[key]
        return chains

    async def _load(self, resource: Resource, references: dict[tuple[str, str], OwnerReference]) -> None:
        try:
            found = {
                (item.metadata.namespace, item.metadata.name): item async for item in self._read(resource, references)
            }
        except ApiError as error:
            log.warning("owners cannot be read", kind=resource.plural, cause=str(error))
            self._unavailable |= {key: Unavailable.UNREADABLE for _, key in references}
            return
        if found and resource not in self._caches:
            cache = Cache(self._kube, resource.path(), Unstructured, keep=self._keep)
            self._caches[resource] = (cache, asyncio.create_task(cache.run()))
        for (namespace, key), reference in references.items():
            owner = found.get((namespace, reference.name))
            if owner and owner.metadata.uid == reference.uid:
                self._caches[resource][0].items[namespace, reference.name] = owner
            else:
                self._unavailable[key] = Unavailable.GONE

    async def _read(
        self, resource: Resource, references: dict[tuple[str, str], OwnerReference]
    ) -> AsyncIterator[Unstructured]:
        if len(references) > _LIST_FROM:
            async for page in self._kube.pages(resource.path(), Unstructured):
                for item in filter(None, map(self._keep, page.items or ())):
                    yield item
        else:
            for (namespace, _), reference in references.items():
                owner = await self._kube.find(resource.path(namespace, reference.name), Unstructured)
                if owner and (owner := self._keep(owner)):
                    yield owner

    def _keep(self, item: Unstructured) -> Unstructured | None:
        return slim_owner(item) if item.metadata.uid in self._wanted else None


def slim_owner(item: Unstructured) -> Unstructured:
    """Only what the table of kinds, the choice of a method and the signs of life read."""
    annotations = {k: value for k, value in item.metadata.annotations.items() if k.startswith(_ANNOTATION_PREFIXES)}
    spec = {key: item.spec[key] for key in _SPEC_KEYS if key in item.spec}
    spec |= {"volumeClaimTemplates": True} if item.spec.get("volumeClaimTemplates") else {}
    status = {key: item.status[key] for key in _STATUS_KEYS if key in item.status}
    if ends := [{"type": end, "status": "True"} for end in ("Succeeded", "Failed") if has_condition(item, end)]:
        status["conditions"] = ends
    return replace(item, metadata=replace(item.metadata, annotations=annotations), spec=spec, status=status)


def _typed(owner: Unstructured, reference: OwnerReference) -> Unstructured:
    return replace(owner, api_version=reference.api_version, kind=reference.kind)
