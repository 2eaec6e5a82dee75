import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from bailiffctl.sandbox.gpus import SimulatedNode, Tenant
from bailiffctl.sandbox.scenarios import dcgm_page
from reaper.telemetry.exposition import MAX_SERIES, PageParser
from reaper.telemetry.series import METRICS

NODE = SimulatedNode("n", cards=2)
NODE.assign(Tenant("u", "ml", "train", "main", "busy"), 1)
PAGE = dcgm_page(NODE, 0)


def parse(page):
    return PageParser("n", per_container=False).parse(page, 0)


def test_it_reads_what_prometheus_clients_parser_reads():
    expected = {
        (sample.labels["UUID"].lower(), METRICS[sample.name].signal): sample.value * METRICS[sample.name].scale
        for family in text_string_to_metric_families(PAGE.decode())
        for sample in family.samples
        if sample.name in METRICS
    }
    assert {(r.device, signal): value for r in parse(PAGE) for signal, value in r.values.items()} == expected
    assert len(expected) == 24


def test_odd_but_valid_lines():
    (reading,) = parse(
        b'DCGM_FI_DEV_GPU_UTIL{UUID="a",note="x\\",pod=\\"y} 9",pod="p",namespace="n",pod_uid="",} 7 1700000000\r\n'
        b'DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL{gpu_uuid="a",model_name="m"} 2e1\n'
        b'DCGM_FI_DEV_FB_USED{UUID="a",pod="p",namespace="n",uuid="from-a-pod-label"} 2147483634\n'
    )
    assert (reading.values, reading.invalid) == ({"utilization": 7, "nvlink": 2e7}, ("memory",))
    assert reading.pods == (("n", "p", ""),)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (b"", "empty"),
        (PAGE[:-2], "cut short"),
        (b'DCGM_FI_DEV_GPU_UTIL{UUID="a"} lots\n', "sample"),
        (b'DCGM_FI_DEV_GPU_UTIL{UUID="a" 99\n', "labels"),
        (b"".join(b'DCGM_FI_DEV_GPU_UTIL{UUID="%d"} 0\n' % n for n in range(MAX_SERIES + 1)), "label sets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_page_is_refused_whole(page, cause):
    with pytest.raises(ValueError, match=cause):
        parse(page)


@given(
    st.integers(0, len(PAGE)),
    st.integers(0, 40),
    st.binary(max_size=4) | st.sampled_from([b'"', b"}", b"{", b"\n", b"\\", b"-", b"inf"]),
)
def test_no_damage_to_a_page_crashes_the_parser_or_yields_an_impossible_value(start, length, noise):
    try:
        readings = parse(PAGE[:start] + noise + PAGE[start + length :])
    except ValueError as error:
        assert str(error).startswith("the page")
    else:
        assert all(0 <= value < 1e19 for reading in readings for value in reading.values.values())
