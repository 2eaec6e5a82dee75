import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from bailiffctl.sandbox.gpus import SimulatedNode, Tenant
from bailiffctl.sandbox.scenarios import dcgm_page
from reaper.observe.telemetry.exposition import MAX_SERIES, PageParser
from reaper.observe.telemetry.series import METRICS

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
    ("tail", "at"),
    [
        ("", 1_900_000_000),
        (" 1899913600000", 1_899_913_600),
        (" 1899913600.5", 1_899_913_600.5),
        (" 1900086400000", 1_900_000_000),
        (' # {trace_id="a}"} 0.5 1800000000', 1_900_000_000),
        (' 1899913600 # {trace_id="a"} 0.5', 1_899_913_600),
    ],
)
def test_a_reading_is_as_old_as_its_oldest_sample_and_an_exemplar_is_no_sample(tail, at):
    labels = '{UUID="a",note="} 1 # {",pod="p"}'
    page = f"DCGM_FI_DEV_GPU_UTIL{labels} 7{tail}\nDCGM_FI_DEV_FB_USED{labels} 9\n# EOF\n"
    (reading,) = PageParser("n", per_container=False).parse(page.encode(), 1_900_000_000)
    assert (reading.at, reading.values, reading.pods[0].name) == (at, {"utilization": 7, "memory": 9}, "p")


def test_the_likelier_pod_label_comes_first_and_a_renamed_ones_original_is_ignored():
    both, renamed = parse(
        b'DCGM_FI_DEV_GPU_UTIL{UUID="a",pod="p",namespace="n",podname="dcgm-exporter-x",podnamespace="o"} 7\n'
        b'DCGM_FI_DEV_GPU_UTIL{UUID="b",pod="x",namespace="o",exported_pod="p",exported_namespace="n"} 7\n'
    )
    assert (both.pods, both.other_pods) == ((("n", "p", ""),), (("o", "dcgm-exporter-x", ""),))
    assert (renamed.pods, renamed.other_pods) == ((("n", "p", ""),), ())


def test_a_monitors_containers_stay_apart_when_a_label_names_the_monitor():
    line = b'hami_container_device_utilization_ratio{pod="%s",namespace="n",container="c",podname="monitor"} %d\n'
    readings = PageParser("n", per_container=True).parse(line % (b"a", 0) + line % (b"b", 90), 0)
    assert [(r.other_pods[0].name, r.values["utilization"]) for r in readings] == [("a", 0), ("b", 90)]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (b"", "empty"),
        (PAGE[:-2], "cut short"),
        (b'DCGM_FI_DEV_GPU_UTIL{UUID="a"} lots\n', "sample"),
        (b'DCGM_FI_DEV_GPU_UTIL{UUID="a"} 0 nan\n', "sample"),
        (b'DCGM_FI_DEV_GPU_UTIL{UUID="a" 99\n', "labels"),
        (b"".join(b'DCGM_FI_DEV_GPU_UTIL{UUID="%d"} 0\n' % n for n in range(MAX_SERIES + 1)), "label sets"),
        (b"}" * 2**20 + b"\n", "samples"),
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


def outcome(parser, page):
    try:
        return parser.parse(page, 0)
    except ValueError as error:
        return str(error)


@given(
    st.integers(0, len(PAGE)),
    st.integers(0, 12),
    st.sampled_from([b"", b"7", b'"', b"}", b"{", b"\n", b" 5", b' # {a="b"} 1', b'\ndcgm_fb_used{UUID="new"} 3\n']),
)
def test_what_a_parser_has_read_before_makes_no_difference(start, length, noise):
    changed, parser = PAGE[:start] + noise + PAGE[start + length :], PageParser("n", per_container=False)
    for page in (PAGE, changed, changed, PAGE):
        assert outcome(parser, page) == outcome(PageParser("n", per_container=False), page)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'pod="train"', b'pod="other"'),
        (b"DEV_SM_CLOCK{", b"DEV_ENC_UTIL{"),
        (b"# HELP DCGM_FI_DEV_SM_CLOCK Simulated.", b'DCGM_FI_DEV_GPU_UTIL{UUID="never closed'),
        (b"} 93\n", b"} 4294967295\n"),
    ],
)
def test_a_change_that_leaves_every_line_in_its_place_is_seen(old, new):
    parser, changed = PageParser("n", per_container=False), PAGE.replace(old, new)
    assert outcome(parser, PAGE) != outcome(parser, changed) == outcome(PageParser("n", per_container=False), changed)
