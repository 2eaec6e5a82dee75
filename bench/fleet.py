"""A large fleet: GPU pods on the real API server, a replayed list of other pods, and light exporters."""

import asyncio
import random
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp
import msgspec
from aiohttp import web

from bailiff.kube.client import PAGE_SIZE
from bailiff.kube.objects import Json, Pod
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.cluster import EXPORTER_NAMESPACE, Sandbox
from bailiffctl.sandbox.exporters import DCGM_PORT
from bailiffctl.sandbox.gpus import Row, SimulatedNode, Tenant, render
from bailiffctl.sandbox.kubelets import running_status
from bailiffctl.sandbox.processes import own_address
from bench.pods import realistic_pod
from bench.storage import Storage

CARDS, REPLICAS, NAMESPACES = 8, 4, 50
_UNREAD = {f"DCGM_FI_DEV_UNREAD_FIELD_{n}": 0 for n in range(17)}  # brings a page to 70 KB


class Page:
    """A node's page. Every figure that moves on a real card moves at each scrape, and so does its length."""

    def __init__(self, node: SimulatedNode) -> None:
        self._node = node
        rows = self._rows()
        self._names = list(rows[0].values)
        blanks = [Row(row.labels, dict.fromkeys(self._names, -1) | _UNREAD) for row in rows]
        self._template = render(blanks).replace(b"} -1\n", b"} %a\n")  # `render` itself would be too slow

    def scrape(self) -> bytes:
        rows = self._rows()
        return self._template % tuple(row.values[name] for name in self._names for row in rows)

    def _rows(self) -> list[Row]:
        rows = [gpu.row(self._node, time.time()) for gpu in self._node.gpus]
        for _, values, _ in rows:
            values["DCGM_FI_DEV_GPU_TEMP"] += random.randint(0, 3)
            if values["DCGM_FI_DEV_GPU_UTIL"]:
                share = random.uniform(0.7, 1.05)
                for name in ("DEV_GPU_UTIL", "DEV_MEM_COPY_UTIL", "DEV_SM_CLOCK"):
                    values[f"DCGM_FI_{name}"] = int(values[f"DCGM_FI_{name}"] * share)
                for name in ("GR_ENGINE_ACTIVE", "PIPE_TENSOR_ACTIVE", "DRAM_ACTIVE"):
                    values[f"DCGM_FI_PROF_{name}"] = round(values[f"DCGM_FI_PROF_{name}"] * share, 6)
        return rows


class Fleet:
    """Full nodes. On each are two Deployments of four pods, one busy and one idle."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.pages: dict[str, Page] = {}  # by address
        self.pods: list[Pod] = []  # those with GPUs
        self._storage = Storage(sandbox)
        for number in range(NAMESPACES):
            sandbox.api.create(manifests.plain("Namespace", f"team-{number}"))

    def grow_to(self, nodes: int) -> None:
        for number in range(len(self.pages), nodes):
            address = next(each for each in iter(own_address, None) if each not in self.pages)
            node = SimulatedNode(f"node-{number}", CARDS, address=address)
            labels = {"app": "nvidia-dcgm-exporter"}
            exporter = manifests.pod(EXPORTER_NAMESPACE, node.name, {}, labels=labels, nodeName=node.name)
            objects = [self._storage.created(node.manifest())]
            for activity in ("busy", "idle"):
                objects += self._deployment(f"team-{number % NAMESPACES}", f"{activity}-{number}", activity, node)
            self._storage.put([*objects, _running(self._storage.created(exporter), node)])
            self.pages[address] = Page(node)

    def _deployment(self, namespace: str, name: str, activity: str, node: SimulatedNode) -> list[Json]:
        template = realistic_pod(namespace, name)
        template["spec"]["nodeName"] = node.name
        deployment = self._storage.created(manifests.workload("Deployment", template))
        replica_set = self._storage.created(manifests.workload("ReplicaSet", template), deployment)
        replica_set["metadata"]["labels"] = {"app": name}
        objects = [deployment, replica_set]
        for index in range(REPLICAS):
            pod = template | {"metadata": template["metadata"] | {"name": f"{name}-{index}"}}
            objects.append(_running(self._storage.created(pod, replica_set), node))
            self.pods.append(msgspec.convert(objects[-1], Pod))
            node.assign(Tenant("", namespace, f"{name}-{index}", "main", activity), 1)
        return objects


def _running(pod: Json, node: SimulatedNode) -> Json:
    return pod | {"status": running_status(msgspec.convert(pod, Pod), node.address)}


@asynccontextmanager
async def serve_pages(pages: dict[str, Page]) -> AsyncIterator[None]:
    """Like dcgm-exporter, it collects between the scrapes. No page is served twice."""
    collected: dict[str, bytes] = {}
    asked_at = 0.0

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal asked_at
        if await reader.read(4096):
            address, asked_at = writer.get_extra_info("sockname")[0], time.monotonic()
            page = collected.pop(address, None) or pages[address].scrape()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page))
        writer.close()

    async def collect() -> None:
        while True:
            await asyncio.sleep(0.1)
            for address in pages.keys() - collected.keys():
                if time.monotonic() - asked_at > 0.3:
                    collected[address] = pages[address].scrape()
                    await asyncio.sleep(0)

    async with await asyncio.start_server(answer, list(pages), DCGM_PORT):
        collecting = asyncio.create_task(collect())
        try:
            yield
        finally:
            collecting.cancel()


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
        subject = next((name for name in ("leases", "metrics.k8s.io") if f"/{name}" in request.path), "other")
        self.calls["watch" if "watch" in request.query else subject] += 1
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
            with suppress(ConnectionError):  # the reaper has stopped waiting
                await response.prepare(request)
                async for chunk in real.content.iter_any():
                    await response.write(chunk)
            return response
