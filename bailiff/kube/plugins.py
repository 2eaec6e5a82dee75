"""Runs a kubeconfig's credential plugin. The client library hides its failures, and goes on without credentials."""

import asyncio
import json
import os
import sys
from base64 import b64encode
from pathlib import Path

from bailiff.kube.objects import Json, dig

_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")


async def credentials_from(plugin: Json, cluster: Json) -> Json:
    """As the keys of a kubeconfig's user. Raises ValueError."""
    command = plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin) and sys.stdin.isatty()
    spec = {"interactive": interactive} | ({"cluster": _described(cluster)} if plugin.get("provideClusterInfo") else {})
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {variable["name"]: variable["value"] for variable in plugin.get("env") or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            command,
            *plugin.get("args") or (),
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if sys.stderr.isatty() else asyncio.subprocess.PIPE,  # it may ask the user to log in
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise ValueError(f"the credential plugin {command} cannot be run: {error.strerror}. {hint}") from None
    output, complaint = await process.communicate()
    if process.returncode:
        said = (complaint or b"").decode(errors="replace")[-1000:]
        raise ValueError(f"the credential plugin {command} failed with exit code {process.returncode}. {said}")
    try:
        status = dig(json.loads(output), "status")
    except ValueError:
        status = None
    found = {"token": dig(status, "token")}
    for key, field in (("client-certificate-data", "clientCertificateData"), ("client-key-data", "clientKeyData")):
        found[key] = b64encode((dig(status, field) or "").encode()).decode()
    if not any(found.values()):
        raise ValueError(f"the credential plugin {command} printed neither a token nor a certificate")
    return {key: value for key, value in found.items() if value}


def _described(cluster: Json) -> Json:
    described = {key: cluster[key] for key in _CLUSTER_KEYS if key in cluster}
    if file := cluster.get("certificate-authority"):
        described.setdefault("certificate-authority-data", b64encode(Path(file).read_bytes()).decode())
    for extension in cluster.get("extensions") or ():
        if extension["name"] == "client.authentication.k8s.io/exec":
            described["config"] = extension["extension"]
    return described
