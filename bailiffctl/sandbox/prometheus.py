"""A real Prometheus beside the sandbox."""

import json
from pathlib import Path

import httpx

from bailiff.kube.objects import Json
from bailiffctl.sandbox.binaries import binaries
from bailiffctl.sandbox.processes import Process, own_address, wait_for


class Prometheus(Process):
    def __init__(self, folder: Path, rules: str = "groups: []", program: Path | None = None) -> None:
        folder.mkdir()
        self.url = f"http://{own_address()}:9090"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self._targets, self._kubelets = folder / "targets.json", folder / "kubelets.json"
        self.scrape([])
        self.scrape([], kubelets=True)
        (folder / "rules.yaml").write_text(rules)
        # As in dcgm-exporter's charts, honor_labels is off: a clashing label becomes exported_*.
        job = {"job_name": "sandbox", "file_sd_configs": [{"files": [str(self._targets)], "refresh_interval": "1s"}]}
        # The kubelet's series say themselves which pod they are about.
        kubelets = {"job_name": "kubelet", "honor_labels": True, "metrics_path": "/metrics/cadvisor"}
        kubelets["file_sd_configs"] = [{"files": [str(self._kubelets)], "refresh_interval": "1s"}]
        timing = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        (folder / "config.yaml").write_text(
            json.dumps({"global": timing, "scrape_configs": [job, kubelets], "rule_files": ["rules.yaml"]})
        )
        arguments = (
            f"--config.file={folder / 'config.yaml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self.url.removeprefix('http://')}",
            "--web.enable-remote-write-receiver",
        )
        super().__init__([program or binaries() / "prometheus", *arguments], folder / "prometheus.log")
        wait_for(lambda: self.answers(self.http, "/-/ready"), "Prometheus")

    def scrape(self, targets: list[tuple[str, dict[str, str]]], *, kubelets: bool = False) -> None:
        """Addresses, each with its target labels."""
        draft = self._targets.with_suffix(".draft")
        draft.write_text(json.dumps([{"targets": [address], "labels": labels} for address, labels in targets]))
        draft.replace(self._kubelets if kubelets else self._targets)

    def query(self, expression: str) -> list[Json]:
        return list(
            self.http.get("/api/v1/query", params={"query": expression}).raise_for_status().json()["data"]["result"]
        )
