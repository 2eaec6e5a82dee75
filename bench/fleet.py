"""A large fleet: GPU pods on the real API server, a replayed list of other pods, and light exporters."""

import asyncio
import ssl
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import msgspec
from aiohttp import web

from bailiff.kube.client import PAGE_SIZE, STRATEGIC, Kube
from bailiff.kube.objects import Json, Pod
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.api import path_of, resource_of
from bailiffctl.sandbox.cluster import EXPORTER_NAMESPACE, Sandbox
from bailiffctl.sandbox.exporters import DCGM_PORT
from bailiffctl.sandbox.gpus import Row, SimulatedNode, Tenant, render
from bailiffctl.sandbox.kubelets import running_status
from bailiffctl.sandbox.processes import own_address
from bench.pods import realistic_pod

CARDS, REPLICAS, NAMESPACES = 8, 4, 50
ENERGY = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
_UNREAD = {f"DCGM_FI_DEV_UNREAD_FIELD_{n}": 0 for n in range(17)}  # brings a page to 70 KB


def page_of(node: SimulatedNode) -> bytes:
    """With `@` for the energy counters."""
    rows = [gpu.row(node, 0) for gpu in node.gpus]
    return render([Row(row.labels, row.values | _UNREAD | {ENERGY: -1}) for row in rows]).replace(b"} -1\n", b"} @\n")


def with_energy(page: bytes) -> bytes:
    return page.replace(b"@", b"%d" % (70_000 * time.monotonic()))


async def populate(kube: Kube, first: int, count: int) -> dict[str, bytes]:
    """Full nodes. On each are two Deployments of four pods, one busy and one idle. Returns the pages by address."""
    pages: dict[str, bytes] = {}
    queue = list(range(first, first + count))

    async def create(manifest: Json, owner: Json | None = None, address: str = "") -> Json:
        if owner:
            reference = {"apiVersion": "apps/v1", "kind": owner["kind"], "controller": True}
            manifest["metadata"]["ownerReferences"] = [
                reference | {key: owner["metadata"][key] for key in ("name", "uid")}
            ]
        created = await kube.create(resource_of(manifest).path(manifest["metadata"].get("namespace", "")), manifest)
        if address:
            await kube.patch(
                path_of(created, "status"),
                {"status": running_status(msgspec.convert(created, Pod), address)},
                STRATEGIC,
            )
        return created

    async def work() -> None:
        while queue:
            number = queue.pop()
            node = SimulatedNode(f"node-{number}", CARDS, address=own_address())
            await create(node.manifest())
            labels = {"app": "nvidia-dcgm-exporter"}
            await create(
                manifests.pod(EXPORTER_NAMESPACE, node.name, {}, labels=labels, nodeName=node.name),
                address=node.address,
            )
            for activity in ("busy", "idle"):
                namespace, name = f"team-{number % NAMESPACES}", f"{activity}-{number}"
                template = realistic_pod(namespace, name)
                template["spec"]["nodeName"] = node.name
                deployment = await create(manifests.workload("Deployment", template))
                replica_set = manifests.workload("ReplicaSet", template)
                replica_set["metadata"]["labels"] = {"app": name}
                replica_set = await create(replica_set, deployment)
                for index in range(REPLICAS):
                    pod = template | {"metadata": template["metadata"] | {"name": f"{name}-{index}"}}
                    await create(pod, replica_set, node.address)
                    node.assign(Tenant("", namespace, f"{name}-{index}", "main", activity), 1)
            pages[node.address] = page_of(node)

    for number in range(NAMESPACES * (first == 0)):
        await create(manifests.plain("Namespace", f"team-{number}"))
    await asyncio.gather(*(work() for _ in range(8)))
    return pages


async def serve_pages(pages: dict[str, bytes]) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if await reader.read(4096):
            page = with_energy(pages[writer.get_extra_info("sockname")[0]])
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page))
        writer.close()

    return await asyncio.start_server(answer, list(pages), DCGM_PORT)


class Replayer:
    """Passes requests on to the API server, counts them, and lengthens the list of pods by `others` without GPUs."""

    def __init__(self, sandbox: Sandbox, session: aiohttp.ClientSession) -> None:
        self.calls: Counter[str] = Counter()
        self.others = self.replayed = 0
        self._server, self._session = sandbox.plane.server, session
        self._tls = ssl.create_default_context(cafile=sandbox.plane.ca_file)
        pod = sandbox.api.create(
            realistic_pod("default", "other-@", 0) | {"metadata": {"name": "other", "namespace": "default"}},
            dryRun="All",
        )
        self._other = msgspec.json.encode(pod | {"metadata": realistic_pod("default", "other-@")["metadata"]})

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.calls["watch" if "watch" in request.query else "lease" if "/leases" in request.path else "other"] += 1
        query = dict(request.query)
        if request.path == "/api/v1/pods" and "watch" not in query and (token := query.get("continue", "@0"))[0] == "@":
            if (done := int(token[1:])) < self.others:
                self.replayed += PAGE_SIZE
                items = b",".join(self._other.replace(b"@", b"%d" % (done + n)) for n in range(PAGE_SIZE))
                return web.Response(body=b'{"metadata":{"continue":"@%d"},"items":[%s]}' % (done + PAGE_SIZE, items))
            query.pop("continue", None)
        headers = {key: request.headers[key] for key in ("Authorization", "Content-Type")}
        url, body = self._server + request.path, await request.read()
        async with self._session.request(
            request.method, url, params=query, data=body, headers=headers, ssl=self._tls
        ) as real:
            response = web.StreamResponse(status=real.status)
            await response.prepare(request)
            with suppress(ConnectionError):  # the reaper has been stopped
                async for chunk in real.content.iter_any():
                    await response.write(chunk)
            return response
