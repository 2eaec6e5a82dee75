"""Reads kubeconfig files as kubectl does. The client library merges them otherwise, and so may pick another cluster."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import yaml
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import load_kube_config_from_dict

from bailiff.kube.objects import Json
from bailiff.kube.plugins import credentials_from
from bailiff.kube.proxies import proxy_for

_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_CREDENTIAL_KEYS = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")


class Context(NamedTuple):
    name: str
    namespace: str
    cluster: Json
    user: Json

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        """As request headers."""
        user = self.user
        headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
        for key, values in (user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return [(header, str(value)) for header, value in headers if value]


def read_context(files: str, name: str | None = None) -> Context:
    """`files` is a list like KUBECONFIG. The first file to set the current context, or to define a name, wins."""
    paths = [Path(file).expanduser().absolute() for file in files.split(os.pathsep) if file]
    if not (paths := [path for path in paths if path.exists()]):
        raise ValueError("there is no such file")
    defined: dict[tuple[str, str], Json] = {}
    for path in paths:
        document = yaml.safe_load(path.read_text()) or {}
        name = name or document.get("current-context")
        for section in ("context", "cluster", "user"):
            for entry in document.get(f"{section}s") or ():
                defined.setdefault((section, entry["name"]), _anchored(entry.get(section) or {}, path.parent))
    if not name:
        raise ValueError("no current-context is set: pass --context")
    if (context := defined.get(("context", name))) is None:
        raise ValueError(f"there is no context {name}")
    cluster = defined.get(("cluster", context.get("cluster", "")), {})
    if not cluster.get("server"):
        raise ValueError(f"the context {name} names no cluster that has a server")
    user = defined.get(("user", context.get("user", "")), {})
    return Context(name, context.get("namespace") or "default", cluster, user)


async def configure(configuration: Configuration, context: Context) -> None:
    cluster, user = dict(context.cluster), dict(context.user)
    if "://" not in cluster["server"]:
        secure = any(key.startswith(("certificate-", "client-", "insecure-")) for key in cluster | user)
        cluster["server"] = f"{'https' if secure else 'http'}://{cluster['server']}"
    if (plugin := user.pop("exec", None)) and user.keys().isdisjoint(_CREDENTIAL_KEYS):
        user |= await credentials_from(plugin, cluster)
    if "token" in user and os.path.exists(user.get("tokenFile", "")):
        del user["token"]  # the file is the one that is kept fresh
    document = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
    await load_kube_config_from_dict(document, "only", configuration)
    configuration.proxy = cluster.get("proxy-url") or proxy_for(cluster["server"], os.environ)
    if configuration.proxy and not configuration.proxy.startswith(("http://", "https://")):
        raise ValueError("only HTTP and HTTPS proxies are supported: reach this one through `kubectl proxy`")


def _anchored(entry: Json, folder: Path) -> Json:
    """Paths are relative to the file that names them. An empty value is no value."""
    entry = {key: str(folder / value) if key in _FILE_KEYS else value for key, value in entry.items() if value}
    if os.sep in (command := entry.get("exec", {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
