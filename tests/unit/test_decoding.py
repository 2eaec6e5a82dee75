import asyncio
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailiff.kube import decoding
from bailiff.kube.client import ApiError
from bailiff.kube.objects import Json, Meta, Pod, PodSpec, Toleration, Unstructured
from bailiff.kube.sizes import MAX_OBJECT_BYTES, Allowance, size_of, trimmed
from bailiff.kube.watch import Cache

TEXT = st.text('{}[]",:\\ aé\n', max_size=12) | st.just('"items":[')
VALUES = TEXT | st.sampled_from([1, [{}, {"items": [{"a": "\\"}]}], {"a": {"b": "}]"}}])
DEEP = '{"metadata":{"name":"deep"},"spec":{"x":%s,"replicas":1}}' % ('{"a]":[' * 4000 + "]}" * 4000)
ODD = '{"metadata":{"name":"odd","uid":"7"},"spec":"text"}'
PLAIN = '{"metadata":{"name":"plain"}}'


def pages_of(text, kind, chunk=4096):
    async def chunks():
        for start in range(0, len(text.encode()), chunk):
            yield data[start : start + chunk]

    async def read():
        return [page async for page in decoding.decode_list(chunks(), kind)]

    data = text.encode()
    return asyncio.run(read())


@given(
    st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=6),
    st.integers(1, 50),
    st.booleans(),
    st.sampled_from([None, 1]),
)
def test_a_list_reads_the_same_however_it_is_cut(items, chunk, items_first, indent):
    answer = {"metadata": {"resourceVersion": "5", "continue": "more"}, "items": items}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "PIECE_BYTES", 90)
        pages = pages_of(json.dumps(answer, sort_keys=items_first, indent=indent), Json, chunk)
    assert [item for page in pages for item in page.items] == items
    assert pages[-1].metadata == decoding.ListMeta("5", "more")


def test_a_piece_may_end_exactly_where_an_object_does(monkeypatch):
    first = '{"metadata":{},"items":[' + PLAIN
    monkeypatch.setattr(decoding, "PIECE_BYTES", len(first))
    assert [len(page.items) for page in pages_of(f"{first},{PLAIN}]}}", Json, len(first))] == [1, 1]


def test_a_page_of_large_objects_comes_a_few_at_a_time():
    pages = pages_of(json.dumps({"metadata": {}, "items": [{"bulk": "x" * 2**20}] * 12}), Json, 2**16)
    assert (sum(len(page.items) for page in pages), max(len(page.items) for page in pages)) == (12, 2)


def test_a_list_reads_whole_however_msgspec_words_its_errors(monkeypatch):
    class Reworded:
        def decode(self, text):
            raise msgspec.DecodeError("unexpected data after the value")

    monkeypatch.setattr(decoding, "_SKIP", Reworded())
    items = [{"number": number, "bulk": "x" * 10_000} for number in range(500)]
    pages = pages_of(json.dumps({"metadata": {}, "items": items}), Json, 2**16)
    assert [item for page in pages for item in page.items] == items


@pytest.mark.parametrize("piece", [1000, decoding.PIECE_BYTES])
def test_an_odd_or_deep_object_leaves_the_rest_of_the_list(monkeypatch, capsys, piece):
    monkeypatch.setattr(decoding, "PIECE_BYTES", piece)
    pages = pages_of(f'{{"metadata":{{}},"items":[{ODD},{DEEP},{PLAIN}]}}', Unstructured)
    deep, plain = (item for page in pages for item in page.items)
    assert (deep.spec["replicas"], plain.metadata.name) == (1, "plain")
    assert [meta.uid for page in pages for meta in page.unreadable] == ["7"]
    assert "odd" in "".join(capsys.readouterr())


@pytest.mark.parametrize("ending", ["", ",", ',{"metadata":{"na', ",{]}]}", "]"])
def test_a_list_that_is_cut_short_is_an_error_not_a_shorter_list(monkeypatch, ending):
    monkeypatch.setattr(decoding, "PIECE_BYTES", 50)
    with pytest.raises(msgspec.DecodeError):
        pages_of(f'{{"metadata":{{}},"items":[{PLAIN},{PLAIN}{ending}', Unstructured, 10)


def test_a_watch_forgets_an_object_that_turns_odd_and_goes_on():
    cache = Cache(None, "", Unstructured)
    for text in (PLAIN.replace("plain", "odd"), DEEP, ODD, PLAIN):
        assert cache._apply(f'{{"type":"MODIFIED","object":{text}}}'.encode())
    assert list(cache.items) == [("", "deep"), ("", "plain")]


def test_a_large_object_keeps_its_short_labels_or_is_left_out():
    labels = {f"example.com/label-{n}": "x" * 60 for n in range(10_000)} | {"app": "web"}
    ordinary = Pod(Meta("p", labels=dict(list(labels.items())[:100])))
    assert trimmed(ordinary) is ordinary
    kept = trimmed(Pod(Meta("p", labels=labels, annotations={"gpu-bailiff/a": "x" * 200_000, "gpu-bailiff/b": "1h"})))
    assert (kept.metadata.labels["app"], kept.metadata.annotations) == ("web", {"gpu-bailiff/b": "1h"})
    assert size_of(kept) < MAX_OBJECT_BYTES
    assert trimmed(Pod(spec=PodSpec(tolerations=(Toleration("key"),) * 10_000))) is None


def test_a_decision_takes_any_number_of_ordinary_objects_and_few_huge_ones():
    allowance = Allowance("the pods")
    for _ in range(10_000):
        allowance.spend(Pod(Meta(labels={"a": "x" * 3000})))
    with pytest.raises(ApiError, match="the pods have over 8 MiB"):
        for _ in range(9):
            allowance.spend(Pod(Meta(labels={"a": "x" * 2**20})))
