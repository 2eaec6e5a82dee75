"""Simulated CPU use, served as metrics-server and as the kubelets' cAdvisor would serve it."""

import asyncio
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator

import msgspec
from aiohttp import web

from bailiff.kube.objects import Json, Pod
from bailiff.times import DAY, format_instant
from bailiffctl.sandbox import manifests
from bailiffctl.sandbox.processes import own_address
from certs.issue import issue_ca, issue_leaf
from certs.serving import server_context

CPU = "sandbox.gpu-bailiff/cpu"  # a pod annotation: the cores that it uses, or "unseen" to leave it out
API_PORT, CADVISOR_PORT = 10250, 10255
_GROUP = "metrics.k8s.io"
_ROOT = f"/apis/{_GROUP}/v1beta1"
_AT_REST = "0.002"


class SimulatedCpu:
    """`scenario` can be set to down, hangs or stale while it runs."""

    def __init__(self, pods: Callable[[], Iterable[Pod]]) -> None:
        self.address, self.scenario = own_address(), ""
        self._pods = pods
        self._ca = issue_ca(time.time(), 30 * DAY)
        self._counters: dict[str, tuple[float, float]] = {}  # by pod UID: CPU seconds, and up to when

    def manifests(self) -> list[Json]:
        """They put it behind the real aggregator. An ordinary Service may have no endpoint on loopback."""
        service = manifests.plain(
            "Service", "metrics-server", "kube-system", spec={"type": "ExternalName", "externalName": self.address}
        )
        spec = {
            "group": _GROUP,
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"name": "metrics-server", "namespace": "kube-system", "port": API_PORT},
            "caBundle": b64encode(self._ca.certificate).decode(),
        }
        registration = manifests.plain("APIService", f"v1beta1.{_GROUP}", spec=spec)
        return [service, registration | {"apiVersion": "apiregistration.k8s.io/v1"}]

    async def start(self) -> None:
        leaf = issue_leaf(self._ca, ["metrics-server.kube-system.svc"], time.time(), 30 * DAY)
        self._runner = web.ServerRunner(
            web.Server(self._answer, access_log=None, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, self.address, API_PORT, ssl_context=server_context(leaf)).start()
        await web.TCPSite(self._runner, self.address, CADVISOR_PORT).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.path == _ROOT:
            pods = {"name": "pods", "singularName": "", "namespaced": True, "kind": "PodMetrics", "verbs": ["list"]}
            return _json({"kind": "APIResourceList", "groupVersion": f"{_GROUP}/v1beta1", "resources": [pods]})
        if self.scenario == "hangs":
            await asyncio.sleep(60)
        if self.scenario == "down":
            return web.Response(status=503, text="service unavailable\n")
        if request.path == "/metrics/cadvisor":
            return web.Response(text="".join(self._cadvisor_lines(time.time())), content_type="text/plain")
        if not request.path.startswith(_ROOT) or not request.path.endswith("/pods"):
            return web.Response(status=404)
        namespace = request.path.removeprefix(_ROOT).removesuffix("/pods").removeprefix("/namespaces/")
        at = time.time() - DAY * (self.scenario == "stale")
        items = [_item(pod, cores, at) for pod, cores in self._running(namespace)]
        return _json({"kind": "PodMetricsList", "apiVersion": f"{_GROUP}/v1beta1", "metadata": {}, "items": items})

    def _running(self, namespace: str = "") -> Iterator[tuple[Pod, float]]:
        for pod in [pod for pod in self._pods() if namespace in ("", pod.metadata.namespace)]:
            if pod.status.phase == "Running" and (cores := pod.metadata.annotations.get(CPU, _AT_REST)) != "unseen":
                yield pod, float(cores)

    def _cadvisor_lines(self, now: float) -> Iterator[str]:
        for pod, cores in self._running() if self.scenario != "stale" else ():
            meta, containers = pod.metadata, pod.spec.containers
            seconds, until = self._counters.get(meta.uid, (0, now))
            self._counters[meta.uid] = (seconds := seconds + cores * (now - until), now)
            # The row without a container is the pod's own total.
            for name, share in (("", 1), *((container.name, 1 / len(containers)) for container in containers)):
                labels = f'container="{name}",cpu="total",namespace="{meta.namespace}",pod="{meta.name}"'
                yield f"container_cpu_usage_seconds_total{{{labels}}} {seconds * share}\n"


def _item(pod: Pod, cores: float, at: float) -> Json:
    meta, containers = pod.metadata, pod.spec.containers
    usage = {"cpu": f"{round(cores * 1e9 / len(containers))}n", "memory": "1048576Ki"}
    return {
        "metadata": {"name": meta.name, "namespace": meta.namespace, "labels": meta.labels},
        "timestamp": format_instant(at),
        "window": "1.004s",
        "containers": [{"name": container.name, "usage": usage} for container in containers],
    }


def _json(body: Json) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")
