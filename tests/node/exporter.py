"""A simulated dcgm-exporter. Its GPUs are always idle, and belong to whoever the real kubelet gave them to."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

from bailiffctl.sandbox.exporters import DCGM_PORT
from bailiffctl.sandbox.gpus import Tenant
from bailiffctl.sandbox.scenarios import dcgm_page
from tests.node.network import GUEST, HOST

HOLDERS_PORT = 9401  # the device plugin's


@contextmanager
def exporter(node):
    """Yields its address."""

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            holders = httpx.get(f"http://{GUEST}:{HOLDERS_PORT}", trust_env=False, timeout=60).json()
            for gpu in node.gpus:
                gpu.tenants = [Tenant("", *holders[gpu.card])] if gpu.card in holders else []
            with suppress(ConnectionError):  # Prometheus gives up on a slow guest
                self.send_response_only(200)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write(dcgm_page(node, time.time()))

    with HTTPServer((HOST, DCGM_PORT), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{HOST}:{DCGM_PORT}"
        finally:
            server.shutdown()
