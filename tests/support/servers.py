"""Small loopback servers that stand between, or beside, the real ones."""

import asyncio
import time
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from bailiffctl.sandbox.processes import own_address
from certs.issue import issue_ca, issue_leaf
from certs.serving import server_context


def tls_for(name):
    """A server context, and the CA that clients must trust."""
    ca = issue_ca(time.time(), 3600)
    return server_context(issue_leaf(ca, [name], time.time(), 3600)), ca.certificate.decode()


@contextmanager
def http_server(sandbox, handler, tls=None, host=None, port=9900):
    """Yields its address."""
    host = host or own_address()

    async def start():
        runner = web.ServerRunner(web.Server(handler, access_log=None, handler_cancellation=True), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
        return runner

    runner = sandbox.kubelets.call(start())
    try:
        yield f"{host}:{port}"
    finally:
        sandbox.kubelets.call(runner.cleanup())


@contextmanager
def client_session(sandbox):
    """For the handlers of `http_server` to pass requests on with. One for each request would be slow."""

    async def start():
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    session = sandbox.kubelets.call(start())
    try:
        yield session
    finally:
        sandbox.kubelets.call(session.close())


@contextmanager
def balancer(sandbox, backends):
    """Plays kube-proxy for the webhook's Service: each connection goes to the next of `backends`, which may change."""
    turn = iter(range(10**9))

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def connect(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(
            backends[next(turn) % len(backends)], sandbox.service_port
        )
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async def close():
        server.close()

    server = sandbox.kubelets.call(asyncio.start_server(connect, sandbox.service_address, sandbox.service_port))
    try:
        yield
    finally:
        sandbox.kubelets.call(close())
