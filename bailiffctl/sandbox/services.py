"""The webhook, the reaper and the portal as processes of the sandbox."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from bailiffctl.sandbox.processes import Process, free_port, wait_for

COMMAND = (sys.executable, "-m", "bailiffctl")


class Service(Process):
    def __init__(self, command: Sequence[str], host: str, log: Path, env: Mapping[str, str]) -> None:
        self.metrics_address = f"{host}:{free_port()}"
        self._http = httpx.Client(base_url=f"http://{self.metrics_address}", trust_env=False, timeout=30)
        super().__init__(
            [*command, "--host", host, "--metrics-port", self.metrics_address.rpartition(":")[2]], log, env
        )

    def is_ready(self) -> bool:
        return self.answers(self._http, "/readyz")

    def wait_until_ready(self) -> None:
        wait_for(self.is_ready, f"{self.log.stem} to be ready", 120)

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the samples that have these labels."""
        lines = [line for line in self._http.get("/metrics").text.splitlines() if line.startswith(name)]
        samples = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )
