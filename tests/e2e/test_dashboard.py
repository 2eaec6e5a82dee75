import re
from contextlib import contextmanager

import httpx
import pytest
from msgspec.structs import replace

from bailiff import names
from bailiffctl.dashboard import Dashboard
from bailiffctl.fleet import read_fleet
from bailiffctl.report import build_report
from bailiffctl.sandbox.processes import Process, wait_for
from bailiffctl.sandbox.services import COMMAND
from bailiffctl.session import with_cluster
from tests.support import ROOT
from tests.support.browser import browse
from tests.support.world import World

SCREENSHOTS = ROOT / "build"
HOSTILE = '<img src=x onerror="document.title=1">'


@contextmanager
def dashboard(world, folder):
    process = Process(
        [*COMMAND, "dashboard", "--port", "0"],
        folder / "dashboard.log",
        {"KUBECONFIG": str(world.sandbox.plane.kubeconfig)},
    )
    try:
        yield wait_for(
            lambda: process.check_running() or re.search(r"http://\S+", process.log.read_text()), "its address"
        )[0]
    finally:
        process.stop()


@pytest.fixture
def research(sandbox):
    """A namespace whose name looks right in the README's screenshot."""
    with World(sandbox, namespace="research") as world:
        yield world


def test_it_is_read_only_and_answers_only_to_a_loopback_host(world, tmp_path):
    world.node()
    world.pod("p")
    world.running("p")
    with dashboard(world, tmp_path) as url, httpx.Client(base_url=url, trust_env=False) as http:
        assert url.startswith("http://127.0.0.1:")
        assert "p" in [pod["name"] for pod in http.get("status.json").json()["pods"]]
        hosts = [
            "localhost:1",
            "127.0.0.1",
            "[::1]:80",
            "example.test",
            "127.0.0.1.example.test",
            "localhost:1.example.test",
        ]
        assert [http.get("status.json", headers={"Host": host}).status_code for host in hosts] == [200] * 3 + [403] * 3
        assert (http.post("status.json").status_code, http.get("__init__.py").status_code) == (405, 404)
        assert "default-src 'self'" in http.get("").headers["Content-Security-Policy"]


@pytest.mark.browser
def test_the_page_shows_the_fleet_filters_and_refreshes_itself(research, tmp_path):
    world = research
    contended = {"name": "serving", "match": {"labels": {"app": "chat"}}, "idle": {"reclaimWhen": "contended"}}
    world.policy(profiles=[contended])
    big = [world.node(name, cards=8, model="A100").name for name in "abc"]
    shared = world.node(
        "d", model="T4", resources={"tencent.com/vcuda-core": 400, "tencent.com/vcuda-memory": 256}, monitor="vcuda"
    ).name
    down = world.node("e", model="L4", scenario="down").name

    def team(name, timeout="4h"):
        return {"labels": {"userName": name}, "annotations": {names.IDLE_TIMEOUT: timeout}}

    world.workload("Deployment", "chat", limits={"nvidia.com/gpu": 2}, node=big[0], **team("nlp", "3s"))
    world.workload("Deployment", "lab", node=big[1], **team("vision", "3s"))
    world.pod("notebook", {"nvidia.com/gpu": 2}, node=big[2], **team("vision", "45m"))
    world.running(None, 3)  # or the Job may fill one of their nodes
    world.workload(
        "Job",
        "pretrain",
        {"parallelism": 3},
        limits={"nvidia.com/gpu": 4},
        activity="busy",
        node="",
        nodeSelector={"nvidia.com/gpu.product": "A100"},
        **team("nlp"),
    )
    for name, activity in (("ocr", "light"), ("tts", "idle"), ("asr", "busy")):
        world.pod(
            name,
            {"tencent.com/vcuda-core": 50, "tencent.com/vcuda-memory": 16},
            activity=activity,
            node=shared,
            **team("speech"),
        )
    world.pod("render", node=down, **team("vision"))
    world.running("pretrain", 3)
    world.pod("finetune", {"nvidia.com/gpu": 8}, **team("speech"))
    world.reaper()
    world.gone("lab")
    world.verdict("render", "NoTelemetry")
    with dashboard(world, tmp_path) as url, browse(url, tmp_path) as page:
        wait_for(lambda: "NotContended" in page.text("#deadlines") and "freed" in page.text("#reclaims"), "the page")
        assert [page.count(f"#map {kind}") for kind in (".node", ".card", ".warned", ".unknown", ".busy")] == [
            5,
            32,
            2,
            1,
            14,
        ]
        assert all(
            words in page.text(part)
            for part, words in (("#owners", "speech"), ("#waiting", "finetune"), ("#deadlines", "in 45 min"))
        )
        page.screenshot(SCREENSHOTS / "dashboard.png")

        page.filter_by("vision idle")
        wait_for(lambda: page.count("#pods tr") == 2 and page.count("#map .node") == 1, "the filter")
        world.pod("hostile", node=down, annotations={"hub.jupyter.org/username": HOSTILE})
        page.filter_by("hostile")
        wait_for(lambda: HOSTILE in page.text("#owners"), "a refresh")
        assert (page.count("img"), page.value("document.title")) == (0, "gpu-bailiff")


@pytest.mark.browser
def test_the_page_stays_usable_at_ten_thousand_pods(world, tmp_path):
    """One real node and pod, copied."""
    world.node(cards=8)
    world.pod("p")
    world.running("p")
    report = build_report(with_cluster(str(world.sandbox.plane.kubeconfig), None, read_fleet))
    states = ["busy"] * 5 + ["idle", "warned"]
    report.nodes = [replace(report.nodes[0], name=f"node-{n}", available=0) for n in range(1250)]
    report.pods = [
        replace(report.pods[0], name=f"pod-{n}", node=f"node-{n // 8}", state=states[n % 7]) for n in range(10_000)
    ]

    async def read():
        return report

    runner = world.sandbox.kubelets.call(Dashboard(read).start(0))
    with browse(f"http://127.0.0.1:{runner.addresses[0][1]}/", tmp_path) as page:
        wait_for(lambda: page.count("#map .card") == 10_000, "the map")
        assert (page.count("#pods tr"), "9,950 more" in page.text("#pods")) == (51, True)
        print(
            "milliseconds to draw:",
            page.value("{const t = performance.now(); render(); document.body.offsetHeight; performance.now() - t}"),
        )
        page.screenshot(SCREENSHOTS / "dashboard-large.png")
        page.filter_by("pod-9999")
        wait_for(lambda: page.count("#map .node") == 1 and page.count("#map .dimmed") == 7, "the filter")
    world.sandbox.kubelets.call(runner.cleanup())
