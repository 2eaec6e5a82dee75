"""The servers that the webhook is compared with: `python -m bench.baselines constant|kopf HOST FOLDER`."""

import asyncio
import sys
from pathlib import Path

import uvicorn
from starlette.types import Receive, Scope, Send

from certs.issue import KeyPair
from certs.serving import server_context
from webhook.server import server_config

PORT = 8443


async def constant(scope: Scope, receive: Receive, send: Send) -> None:
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
    await send({"type": "http.response.body", "body": b"{}"})


def run_kopf(host: str, folder: Path) -> None:
    import kopf

    @kopf.on.startup()
    def configure(settings: kopf.OperatorSettings, **_: object) -> None:
        settings.posting.enabled = False
        settings.admission.server = kopf.WebhookServer(
            addr=host, port=PORT, certfile=folder / "server.crt", pkeyfile=folder / "server.key"
        )

    @kopf.on.mutate("v1", "pods", id="mutate")
    async def stamp(patch: kopf.Patch, warnings: list[str], userinfo: dict[str, str], **_: object) -> None:
        stamps = {"idle-timeout": "1h", "timeout-from": "default", "owner": userinfo["username"]}
        patch.metadata.annotations.update({f"gpu-bailiff/{key}": value for key, value in stamps.items()})
        warnings.append("GPUs idle for 1h are reclaimed.")

    kopf.run(standalone=True, clusterwide=True)


if __name__ == "__main__":
    which, host, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if which == "kopf":
        run_kopf(host, folder)
    else:
        tls = server_context(KeyPair((folder / "server.crt").read_bytes(), (folder / "server.key").read_bytes()))
        asyncio.run(uvicorn.Server(server_config(constant, host, PORT, tls)).serve())
