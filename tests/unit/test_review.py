import asyncio
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bailiff.policy.parse import parse_policy
from bailiffctl.sandbox.manifests import workload
from tests.support.requests import CASES, CORE, GPU, request
from tests.support.reviews import admit, call, review
from tests.support.strategies import JSON
from webhook.app import MAX_REVIEW_BYTES, admission_app
from webhook.facts import Cluster

APP = admission_app(lambda: Cluster(parse_policy("requests: {sharing: vcuda, cardMemory: 16Gi, maxGpusPerPod: 8}")))


def send(path, body, method="POST"):
    async def run():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(APP), base_url="https://127.0.0.1") as client:
            return await client.request(method, path, content=body)

    return asyncio.run(run())


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"{}", b'{"request":{}}', b'{"request":{"uid":"\xff"}}', b'{"x":' + b"[" * 200_000],
    ids=len,
)
def test_what_is_no_review_gets_a_400(body):
    assert send("/validate", body).status_code == 400


def test_an_oversized_review_is_refused():
    assert send("/mutate", b" " * (MAX_REVIEW_BYTES + 1)).status_code == 413


def test_it_serves_nothing_but_the_two_hooks():
    assert (send("/mutate", b"", "GET").status_code, send("/docs", b"", "GET").status_code) == (405, 404)


def test_a_huge_exponent_is_denied_without_being_computed():
    response, _ = call("validate", request({GPU: "1e200000000"}))
    assert "exponent beyond 30" in response["status"]["message"]


def places(value, path=()):
    yield path
    for key, child in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(child, (*path, key))


@given(st.sampled_from(CASES), st.sampled_from(["/mutate", "/validate"]), st.booleans(), st.data())
def test_no_damage_to_a_review_causes_a_500(case, path, update, data):
    item = workload("Deployment", case.pod) if update else case.pod
    body = json.loads(json.dumps(review(item, item if update else None)))
    *parents, key = data.draw(st.sampled_from(list(places(body))[1:]))
    holder = body
    for parent in parents:
        holder = holder[parent]
    holder[key] = data.draw(JSON | st.sampled_from(["-1", "0", "1e30", "1n", "9" * 40 + "Ei", "a b c", "²"]))
    response = send(path, json.dumps(body).encode())
    assert response.status_code == 400 or "allowed" in response.json()["response"]


def test_users_text_stays_on_one_line_of_a_message():
    _, denial, _ = admit(request({GPU: 1}, {"gpu-bailiff/idle-timeout": "1h\n\x1b[31m" + "x" * 10_000}))
    assert denial.strip().isprintable()
    assert len(denial) < 400


def test_on_update_only_a_new_violation_is_denied():
    stored = workload("Deployment", request({CORE: 150}))
    assert admit(workload("Deployment", request({CORE: 150}), replicas=0), old=stored)[0]
    assert admit(workload("Deployment", request({CORE: 250})), old=stored)[0] is None


def test_the_owner_cannot_be_forged_or_changed():
    assert (
        admit(request({GPU: 1}, {"gpu-bailiff/owner": "bob"}))[0]["metadata"]["annotations"]["gpu-bailiff/owner"]
        == "alice"
    )
    stored = admit(workload("Job", request({GPU: 1})))[0]
    replaced = admit(workload("Job", request({GPU: 1})), old=stored, username="bob")[0]
    assert replaced["metadata"]["annotations"] == {"gpu-bailiff/owner": "alice"}


def test_only_a_pod_that_exists_can_ask_to_be_freed():
    asking = request({GPU: 1}, {"gpu-bailiff/release-asked": "2100-01-01T00:00:00Z"})
    created = admit(asking)[0]
    assert "gpu-bailiff/release-asked" not in created["metadata"]["annotations"]
    assert "gpu-bailiff/release-asked" in admit(asking, old=created)[0]["metadata"]["annotations"]
    claim = [{"name": "c", "resourceClaimName": "not-yet-made"}]
    claiming = admit(request({}, asking["metadata"]["annotations"], resourceClaims=claim))[0]
    assert claiming["metadata"]["annotations"] == {}
