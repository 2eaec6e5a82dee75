"""Odd and failing servers, VictoriaMetrics's ways among them. tests/e2e/test_servers.py can run the real ones."""

import asyncio
import json
import re
import time
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given
from hypothesis import strategies as st

from bailiff.policy.model import Prometheus, Telemetry
from reaper.model.readings import Reading, Signal
from reaper.observe.telemetry.http import FetchError
from reaper.observe.telemetry.prometheus import PrometheusClient, PrometheusSource
from reaper.observe.telemetry.promql import one_of
from reaper.observe.telemetry.series import METRICS, add_value

UTILIZATION, POWER = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_POWER_USAGE"


class Canned(PrometheusClient):
    def __init__(self, results):
        super().__init__(None, Prometheus(), {}, 1)
        self.results = results

    async def instant(self, expression, at=None, sift=None):
        result = self.results.get(expression.partition("{")[0], [])
        return json.dumps({"status": "success", "data": {"result": result}}, separators=(",", ":")).encode()


def series(name, *values, **labels):
    return {name: [{"metric": {"__name__": name, "UUID": "GPU-1"} | labels, "values": values}]}


def test_a_server_that_holds_back_new_samples_tells_the_right_time_and_is_asked_for_every_name():
    client = Canned({"vector(time())": [{"metric": {}, "value": [1000, "970"]}]} | series(UTILIZATION, [995, "40"]))
    assert asyncio.run(client.now()) == 1000
    assert [r.values for r in asyncio.run(client.readings(1000, 60, lambda _: "n"))] == [{Signal.UTILIZATION: 40}]


def test_nan_is_invalid_unless_the_whole_row_has_ended():
    client = Canned(
        series(UTILIZATION, [1, "NaN"], [2, "x"], [3, "NaN"]) | series(POWER, [1, "70"], [2, "71"], [3, "NaN"])
    )
    readings = asyncio.run(client.readings(3, 60, lambda _: "n", [UTILIZATION, POWER]))
    assert [(r.at, r.invalid) for r in readings] == [(1, (Signal.UTILIZATION,)), (2, (Signal.UTILIZATION,))]


NAMES = [UTILIZATION, UTILIZATION.lower(), POWER, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"]
VALUES = st.sampled_from(["0", "0", "0", "0", "40", "100", "101", "-1", "+Inf", "2147483632"])
SAMPLES = st.dictionaries(st.integers(1, 2), VALUES) | st.fixed_dictionaries({1: VALUES, 2: VALUES})


@given(st.dictionaries(st.tuples(st.sampled_from(NAMES), st.sampled_from(["a", "b"])), SAMPLES))
def test_the_series_of_a_shared_card_read_as_if_sample_by_sample(stored):
    results, expected = {name: [] for name in NAMES}, {}
    for (name, pod), samples in stored.items():
        results[name] += series(name, *sorted(samples.items()), namespace="lab", pod=pod)[name]
        for at, value in samples.items():
            add_value(expected.setdefault(at, Reading("n", "gpu-1", at, {})), METRICS[name], float(value))
    readings = asyncio.run(Canned(results).readings(3, 60, lambda _: "n", NAMES))
    assert [(r.at, r.values, set(r.invalid)) for r in readings] == [
        (at, r.values, set(r.invalid)) for at, r in sorted(expected.items())
    ]
    for reading in readings:
        assert {pod.name for pod in reading.pods} == {pod for (_, pod), found in stored.items() if reading.at in found}


@pytest.mark.parametrize("result", [series(POWER, [1]), series(POWER, [1, "1"], pod=3), {POWER: [1, "1"]}])
def test_a_reply_of_another_shape_is_a_fault(result):
    with pytest.raises(FetchError, match="not a query result"):
        asyncio.run(Canned(result).readings(3, 60, lambda _: "n", [POWER]))


def test_names_stay_text_in_a_query_and_its_url_stays_short():
    names = {'a"} or up{x="', "a.b", "a|b", "\\", *(f"pod-{number:040}" for number in range(500))}
    matchers = one_of("pod", names)
    patterns = [re.compile(json.loads(matcher.removeprefix("pod=~"))) for matcher in matchers]
    assert {name for name in names | {"axb", "a", ""} if any(p.fullmatch(name) for p in patterns)} == names
    assert max(len(quote(matcher)) for matcher in matchers) < 7000


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("warnings", "partial"), ("isPartial", "partial"), ("down", "503"), ("slow", "in time"), ("skewed", "clock")],
)
def test_a_server_that_fails_in_any_way_is_a_fault_and_gives_no_readings(fault, cause):
    async def answer(_):
        await asyncio.sleep(30 * (fault == "slow"))
        now = time.time() + 120 * (fault == "skewed")
        reply = {"status": "success", "data": {"result": [{"metric": {}, "value": [now, str(now)]}]}}
        reply |= {"warnings": {"warnings": ["a store is down"]}, "isPartial": {"isPartial": True}}.get(fault, {})
        return web.json_response(reply, status=503 if fault == "down" else 200)

    async def read():
        async with RawTestServer(answer) as server, aiohttp.ClientSession() as session:
            settings = Telemetry(interval=1, prometheus=Prometheus(url=f"http://{server.host}:{server.port}"))
            return await PrometheusSource(session, dict).read(settings, [], {"n"})

    snapshot = asyncio.run(read())
    assert (cause in snapshot.fault, snapshot.readings) == (True, [])
