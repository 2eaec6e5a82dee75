"""A small blocking client for the demo and the tests."""

import ssl
from pathlib import Path
from typing import Any

import httpx

from bailiff.kube.client import MERGE, ApiError
from bailiff.kube.objects import Json
from bailiff.kube.resources import Resource


def resource_of(manifest: Json) -> Resource:
    kind = manifest["kind"].lower()
    plural = kind[:-1] + "ies" if kind.endswith("cy") else kind + ("es" if kind.endswith("s") else "s")
    return Resource(manifest["apiVersion"], plural)


def path_of(manifest: Json, subresource: str = "") -> str:
    metadata = manifest["metadata"]
    return resource_of(manifest).path(metadata.get("namespace", ""), metadata["name"], subresource)


class Api:
    def __init__(self, server: str, ca: Path, token: str) -> None:
        self.warnings: list[str] = []  # of the last request
        headers = {"Authorization": f"Bearer {token}", "User-Agent": "kubectl-sandbox"}
        tls = ssl.create_default_context(cafile=ca)
        self.http = httpx.Client(base_url=server, verify=tls, headers=headers, timeout=60, trust_env=False)

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json", **params: str
    ) -> Any:
        try:
            response = self.http.request(method, path, json=body, params=params, headers={"Content-Type": content_type})
        except httpx.TransportError as error:
            raise ApiError(0, str(error)) from error
        warnings = response.headers.get_list("warning")
        self.warnings = [text.removeprefix('299 - "')[:-1].replace('\\"', '"') for text in warnings]
        answer = response.json() if "json" in response.headers.get("content-type", "") else {"message": response.text}
        if response.is_error:
            raise ApiError(response.status_code, answer["message"])
        return answer

    def create(self, manifest: Json, **params: str) -> Json:
        path = resource_of(manifest).path(manifest["metadata"].get("namespace", ""))
        created: Json = self.request("POST", path, manifest, **params)
        return created

    def get(self, manifest: Json) -> Json | None:
        """The live object, or None."""
        try:
            found: Json = self.request("GET", path_of(manifest))
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        return found

    def list(self, resource: Resource, namespace: str = "", **params: str) -> list[Json]:
        listed = self.request("GET", resource.path(namespace), **params)
        return [{"apiVersion": resource.api_version, "kind": listed["kind"][:-4]} | item for item in listed["items"]]

    def patch(
        self, manifest: Json, patch: object, subresource: str = "", content_type: str = MERGE, **params: str
    ) -> Json:
        patched: Json = self.request("PATCH", path_of(manifest, subresource), patch, content_type, **params)
        return patched

    def put(self, manifest: Json) -> Json:
        """Creates or replaces."""
        stored: Json = self.request("PUT", path_of(manifest), manifest) if self.get(manifest) else self.create(manifest)
        return stored

    def delete(self, manifest: Json) -> None:
        try:
            self.request("DELETE", path_of(manifest), propagationPolicy="Background")
        except ApiError as error:
            if error.status != 404:
                raise
