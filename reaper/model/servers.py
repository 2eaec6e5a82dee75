"""Which pod is whose server. Whoever can create a pod can write these annotations, so the Hub has to agree."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from bailiff.kube.objects import Meta
from bailiff.policy.model import Hub, any_glob

# The labels with the same keys hold only slugs of the names.
USER, SERVER_NAME = "hub.jupyter.org/username", "hub.jupyter.org/servername"
_COMPONENT_LABELS = ("component", "app.kubernetes.io/component")
_CLOCK_SKEW = 5.0


class Server(NamedTuple):
    hub: Hub
    user: str
    name: str = ""  # empty for the user's default server


class _Spawned(Struct):
    pod_name: str = ""
    namespace: str = ""


class Running(Struct):
    """A server, as the Hub describes it."""

    last_activity: datetime | None = None
    started: datetime | None = None
    pending: str | None = None
    state: _Spawned | None = None


def hub_of(namespace: str, hubs: Iterable[Hub]) -> Hub | None:
    return next((hub for hub in hubs if any_glob((hub.namespace,), namespace)), None)


def server_of(pod: Meta, hubs: Iterable[Hub]) -> Server | None:
    user = pod.annotations.get(USER)
    if not user or pod.controller or "singleuser-server" not in map(pod.labels.get, _COMPONENT_LABELS):
        return None
    hub = hub_of(pod.namespace, hubs)
    return Server(hub, user, pod.annotations.get(SERVER_NAME, "")) if hub else None


def mismatch(running: Running | None, pod: Meta) -> str:
    """Why the server that the Hub describes may not be this very pod. Empty if the two agree."""
    if running is None:
        return "JupyterHub knows no such running server"
    if running.state is None:
        return "the token for JupyterHub lacks the scope admin:server_state"
    if running.state.pod_name != pod.name or running.state.namespace not in ("", pod.namespace):
        return "JupyterHub says that this server is another pod"
    if running.pending:
        return "JupyterHub is starting or stopping it"
    # The Hub notes the start before it creates the pod, and each start reuses the pod's name.
    if not running.started or not pod.creation_timestamp:
        return "JupyterHub does not say when it started"
    if (running.started - pod.creation_timestamp).total_seconds() > _CLOCK_SKEW:
        return "JupyterHub has started this server again since this pod was created"
    return ""
