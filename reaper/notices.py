"""Sends warnings, withdrawals and reclaims to chat and other webhooks. A receiver's URL is a secret."""

import asyncio
from collections.abc import Callable, Mapping

import aiohttp
import structlog

from bailiff.kube.objects import Json
from bailiff.policy.model import NoticeKind, Receiver, any_glob
from bailiff.times import format_instant
from reaper import metrics, wording
from reaper.lifecycle.state import Verdict
from reaper.owners.methods import Method
from reaper.workloads import Workload

log = structlog.get_logger()

MAX_QUEUED = 1000  # for each receiver
_RETRY_AFTER = (1, 5, 25)
_TIMEOUT = aiohttp.ClientTimeout(total=10)


def payload(receiver: Receiver, event: NoticeKind, workload: Workload, verdict: Verdict, message: str) -> Json:
    meta = workload.meta
    if receiver.format == "slack":
        text = f"{meta.namespace}/{wording.reference(workload.top)}: {message}"
        escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return {"text": escaped, "mrkdwn": False, "parse": "none", "unfurl_links": False}
    restorable = event == "reclaim" and isinstance(workload.method, Method) and workload.method.reversible
    extend = wording.extend_command(workload) if event == "warning" else None
    return {
        "version": 1,
        "event": event,
        "namespace": meta.namespace,
        "kind": workload.top.item.kind,
        "name": meta.name,
        "gpus": workload.cards,
        "message": message,
        "deadline": format_instant(verdict.deadline) if verdict.deadline and event != "withdrawal" else None,
        "command": wording.restore_command(workload.top) if restorable else extend,
    }


class Notifier:
    """Each receiver has its own queue, so that one that fails holds up neither the sweep nor the others."""

    def __init__(self, session: aiohttp.ClientSession, credentials: Callable[[], Mapping[str, str]]) -> None:
        self._session, self._credentials = session, credentials
        self._queues: dict[str, tuple[asyncio.Queue[Json], asyncio.Task[None]]] = {}

    def send(
        self, receivers: tuple[Receiver, ...], event: NoticeKind, workload: Workload, verdict: Verdict, message: str
    ) -> None:
        matching = {
            r.url_key: r for r in receivers if event in r.events and any_glob(r.namespaces, workload.meta.namespace)
        }
        for key, receiver in matching.items():
            if key not in self._queues:
                queue: asyncio.Queue[Json] = asyncio.Queue(MAX_QUEUED)
                self._queues[key] = (queue, asyncio.create_task(self._deliver(key, queue)))
            try:
                self._queues[key][0].put_nowait(payload(receiver, event, workload, verdict, message))
            except asyncio.QueueFull:
                _give_up(key, "too many are waiting")

    async def _deliver(self, key: str, queue: asyncio.Queue[Json]) -> None:
        while True:
            body = await queue.get()
            fault = await self._post(key, body)
            for delay in _RETRY_AFTER:
                if fault:
                    await asyncio.sleep(delay)
                    fault = await self._post(key, body)
            if fault:
                _give_up(key, fault)
            else:
                metrics.NOTICES.labels("delivered").inc()

    async def _post(self, key: str, body: Json) -> str:
        """Returns what went wrong. An exception's own text would hold the URL."""
        if (url := self._credentials().get(key)) is None:
            return "the credentials Secret has no such key"
        try:
            async with self._session.post(url.strip(), json=body, timeout=_TIMEOUT, allow_redirects=False) as response:
                return "" if response.status < 300 else f"it answers {response.status}"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return type(error).__name__


def _give_up(key: str, cause: str) -> None:
    metrics.NOTICES.labels("dropped").inc()
    log.warning("notice dropped", receiver=key, cause=cause)
