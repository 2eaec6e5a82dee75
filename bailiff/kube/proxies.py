"""Which proxy leads to the API server. These are kubectl's rules: Python's own know no address ranges."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL


def proxy_for(server: str, environment: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url = URL(server)
    host, proxy = url.host or "", variable(f"{url.scheme}_proxy")
    exceptions = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(entry.strip(), host, url.port) for entry in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}")
    with suppress(ValueError):
        return str(ip_address(host)) == name.strip("[]")  # an address is in no domain
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return bool(name) and (host == name or host.endswith(f".{name}"))
