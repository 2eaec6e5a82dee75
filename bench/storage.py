"""Puts objects straight into the sandbox's etcd. Creating a large fleet through the API server takes minutes."""

import time
import uuid
from base64 import b64encode
from collections.abc import Sequence

import httpx
import msgspec

from bailiff.kube.objects import Json
from bailiff.times import format_instant
from bailiffctl.sandbox.api import resource_of
from bailiffctl.sandbox.cluster import Sandbox

_ETCD_FLAG = "--listen-client-urls="


class Storage:
    """The API server reads them as its own, and fills in their defaults."""

    def __init__(self, sandbox: Sandbox) -> None:
        arguments = sandbox.plane.processes["etcd"].popen.args
        assert isinstance(arguments, list)
        url = next(str(each).removeprefix(_ETCD_FLAG) for each in arguments if str(each).startswith(_ETCD_FLAG))
        self._etcd, self._api = httpx.Client(base_url=url, trust_env=False, timeout=60), sandbox.api
        self._managed_fields: dict[str, Json] = {}  # by kind; they are much of an object's size

    def created(self, manifest: Json, owner: Json | None = None) -> Json:
        """With what the API server would add to its metadata."""
        kind = manifest["kind"]
        if kind not in self._managed_fields:
            self._managed_fields[kind] = self._api.create(manifest, dryRun="All")["metadata"]["managedFields"]
        added = {
            "uid": str(uuid.uuid4()),
            "creationTimestamp": format_instant(time.time()),
            "managedFields": self._managed_fields[kind],
        }
        if owner:
            reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
            added["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
        return manifest | {"metadata": manifest["metadata"] | added}

    def put(self, objects: Sequence[Json]) -> None:
        """Up to 128 at once."""
        puts = [
            {"requestPut": {"key": _text(_key(each)), "value": _text(msgspec.json.encode(each))}} for each in objects
        ]
        self._etcd.post("/v3/kv/txn", content=msgspec.json.encode({"success": puts})).raise_for_status()


def _key(item: Json) -> bytes:
    folder = "minions" if item["kind"] == "Node" else resource_of(item).plural
    return "/".join(
        filter(None, ["/registry", folder, item["metadata"].get("namespace"), item["metadata"]["name"]])
    ).encode()


def _text(data: bytes) -> str:
    return b64encode(data).decode()
