"""Runs in the guest: a device plugin for GPUs that do not exist, speaking gRPC to the real kubelet.

Over HTTP it also tells the simulated exporter who holds each one. Like dcgm-exporter, it asks the kubelet for that.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc

FOLDER, SOCKET = "/var/lib/kubelet/device-plugins", "simulated.sock"
POD_RESOURCES = "/var/lib/kubelet/pod-resources/kubelet.sock"
SETTINGS = json.loads(Path(__file__).with_name("devices.json").read_text())


def field(number, value):
    """One protobuf field that holds a string or a message. The kubelet's messages need no other kind here."""
    value = value.encode() if isinstance(value, str) else value
    size, head = len(value), [number << 3 | 2]
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + value


def fields(message, number):
    """The strings or messages that `message` has under this field number."""
    rest, found = iter(message), []

    def varint():
        byte = next(rest, 0)
        return byte if byte < 128 else byte & 127 | varint() << 7

    while key := varint():
        size = varint()  # or the field's whole value, if that is a number
        value = bytes(next(rest) for _ in range(size)) if key & 7 == 2 else b""
        if key >> 3 == number:
            found.append(value)
    return found


def call(socket, method, request):
    with grpc.insecure_channel(f"unix://{socket}", [("grpc.default_authority", "localhost")]) as channel:
        return channel.unary_unary(method)(request, wait_for_ready=True, timeout=1200)


def list_and_watch(_request, _context):
    yield b"".join(field(1, field(1, device) + field(2, "Healthy")) for device in SETTINGS["devices"])
    threading.Event().wait()


def allocate(request, _context):
    """Each container learns its devices from an environment variable."""
    given = [b",".join(fields(container, 1)) for container in fields(request, 1)]
    return b"".join(field(1, field(1, field(1, "GPUS") + field(2, devices))) for devices in given)


def holders():
    """The namespace, pod and container that hold each device."""
    return {
        device.decode(): [name.decode() for name in (*fields(pod, 2), *fields(pod, 1), *fields(container, 1))]
        for pod in fields(call(POD_RESOURCES, "/v1.PodResourcesLister/List", b""), 1)
        for container in fields(pod, 3)
        for devices in fields(container, 2)
        for device in fields(devices, 2)
    }


class Holders(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(holders()).encode()
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(body)


def main():
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    while not Path(FOLDER, "kubelet.sock").exists():  # the kubelet empties the folder just before it makes this
        time.sleep(1)
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix://{FOLDER}/{SOCKET}")
    server.start()
    registration = field(1, "v1beta1") + field(2, SOCKET) + field(3, "nvidia.com/gpu")
    call(f"{FOLDER}/kubelet.sock", "/v1beta1.Registration/Register", registration)
    ThreadingHTTPServer(("", SETTINGS["port"]), Holders).serve_forever()


if __name__ == "__main__":
    main()
