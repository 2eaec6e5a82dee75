import asyncio
import json
import re

import yaml
from aiohttp import web

from bailiffctl.sandbox.processes import wait_for
from bailiffctl.sandbox.prometheus import Prometheus
from tests.support import ROOT
from tests.support.servers import http_server


def test_notices_go_once_per_workload_to_the_right_receivers(skipping):
    world = skipping
    received, failures = {"/slack": [], "/json": [], "/flaky": [], "/elsewhere": []}, [503]

    async def receiver(request):
        if request.path == "/hangs":
            await asyncio.sleep(60)
        if request.path == "/flaky" and failures:
            return web.Response(status=failures.pop())
        received[request.path].append(await request.json())
        return web.Response()

    with http_server(world.sandbox, receiver) as address:
        world.secret(
            **{name: f"http://{address}/{name}?token=hush" for name in ("slack", "json", "flaky", "elsewhere", "hangs")}
        )
        notify = [
            {"urlKey": "hangs"},
            {"urlKey": "absent"},
            {"urlKey": "slack", "format": "slack", "namespaces": ["test-*"]},
            {"urlKey": "json"},
            {"urlKey": "flaky", "events": ["reclaim"]},
            {"urlKey": "elsewhere", "namespaces": ["another"]},
        ]
        world.policy(notify=notify)
        world.node()
        world.workload("Deployment", "lab", {"replicas": 2})
        world.pod("resumes")
        reaper = world.reaper()
        for app in ("lab", "resumes"):
            world.skip_to(app, "Warned")
        wait_for(lambda: len(received["/slack"]) == len(received["/json"]) == 2, "the warnings")
        world.set_activity("resumes", "busy")
        world.event("resumes", "GPUIdleWithdrawn")
        world.skip_to_reclaim("lab")
        wait_for(lambda: received["/flaky"] and len(received["/slack"]) == len(received["/json"]) == 4, "the notices")

    notices = {(notice["name"], notice["event"]): notice for notice in received["/json"]}
    assert notices.keys() == {("lab", "warning"), ("lab", "reclaim"), ("resumes", "warning"), ("resumes", "withdrawal")}
    assert notices["lab", "warning"]["command"] == f"kubectl bailiff extend -n {world.namespace} deployment/lab 8h"
    assert notices["lab", "reclaim"]["command"] == f"kubectl bailiff restore -n {world.namespace} deployment/lab"
    assert (notices["lab", "warning"]["gpus"], bool(notices["lab", "warning"]["deadline"])) == (2, True)
    assert all(
        notice["mrkdwn"] is False and notice["text"].startswith(world.namespace) for notice in received["/slack"]
    )
    assert (len(received["/flaky"]), received["/elsewhere"]) == (1, [])
    assert "hush" not in reaper.log.read_text()


def test_the_charts_alerts_and_dashboard_work_on_the_real_metrics(world, tmp_path):
    switches = "monitoring.podMonitor=true,monitoring.alerts=true,monitoring.grafanaDashboard=true"
    rendered = world.sandbox.plane.tool(
        "helm", "template", ROOT / "k8s/chart", "--kube-version", "1.34.0", "--set", switches
    )
    documents = {document["kind"]: document for document in yaml.safe_load_all(rendered.stdout) if document}
    ports = documents["Deployment"]["spec"]["template"]["spec"]["containers"][0]["ports"]
    assert documents["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["port"] in [port["name"] for port in ports]
    rules = documents["PrometheusRule"]["spec"]
    prometheus = Prometheus(tmp_path / "prometheus", yaml.safe_dump(rules))

    def alerts():
        return {series["metric"]["alertname"] for series in prometheus.query("ALERTS")}

    world.policy(accounts={"prices": {"*": 2}})
    try:
        wait_for(
            lambda: alerts() == {"GpuBailiffNotSweeping", "GpuBailiffWebhookDown"}, "the alerts of an empty cluster"
        )
        world.pod("idle", node=world.node().name)
        world.pod("unseen", node=world.node("down", scenario="down").name)
        prometheus.scrape([(service.metrics_address, {}) for service in (world.sandbox.services[0], world.reaper())])
        world.pod("too-big", {"nvidia.com/gpu": 99})
        world.gone("idle")
        wait_for(lambda: alerts() == {"GpuBailiffBlind"}, "only the alert on unknown GPUs")
        for panel in json.loads(documents["ConfigMap"]["data"]["gpu-bailiff.json"])["panels"]:
            for query in (target["expr"].replace("$__range", "1h") for target in panel["targets"]):
                wait_for(lambda query=query: prometheus.query(query), panel["title"])
        for rule in rules["groups"][0]["rules"]:
            for metric in re.findall(r"gpu_bailiff_\w+", rule["expr"]):
                assert prometheus.query(metric), metric
        assert prometheus.query('{__name__=~"gpu_bailiff_.+", pod!=""}') == []
    finally:
        prometheus.kill()
