"""A reaper that runs after a later release has, in a rolling upgrade or a rollback."""

import gzip
import json
import zlib
from base64 import b64decode, b64encode

import pytest

from bailiff import names
from tests.support.rig import NOTIFY

POLICY = "idle: {mode: enforce, timeout: 10m}\n"
LENDING = "idle: {mode: enforce, timeout: 10m, reclaimWhen: contended, restoreWhen: available}\n" + NOTIFY
LATER = {"later": {"list": [1, None], "text": "kept"}}


@pytest.mark.parametrize("from_the_start", [True, False])
@pytest.mark.parametrize("later", [POLICY + "wake: {}", "idle: {mode: enforce, timeout: 10m, spare: true}"])
def test_a_policy_with_unknown_keys_reclaims_nothing(new_rig, later, from_the_start):
    rig = new_rig(later if from_the_start else POLICY).add("p").run(10).set_policy(later).run(20)
    assert (rig.evicted(), rig.condition("p")["reason"]) == ([], "PolicyUnreadable")
    assert (rig.set_policy(POLICY).run(4.5).evicted(), rig.run(2).evicted()) == ([], ["p"])


def test_its_known_keys_are_heeded(new_rig):
    rig = new_rig(POLICY).add("p").run(8).set_policy(POLICY + "safety: {paused: true, later: 1}").run(5)
    assert (rig.evicted(), rig.condition("p")["reason"]) == ([], "Paused")


class Stored:
    """A JSON document in one of our ConfigMaps."""

    def __init__(self, rig, name, key):
        self._rig, self._name, self._key = rig, name, key
        self._section = "data" if key in rig.configmap(name)["data"] else "binaryData"
        self._codec = gzip if self._section == "binaryData" else zlib if "zlib" in key else None

    def read(self):
        text = self._rig.configmap(self._name)[self._section][self._key]
        return json.loads(self._codec.decompress(b64decode(text)) if self._codec else text)

    def write(self, document):
        text = json.dumps(document)
        text = b64encode(self._codec.compress(text.encode())).decode() if self._codec else text
        self._rig.api.patch(
            f"/api/v1/namespaces/gpu-bailiff/configmaps/{self._name}", {self._section: {self._key: text}}, ""
        )


def state(rig):
    return Stored(rig, names.STATE_CONFIGMAP, "state.json"), lambda d: [d, d["reclaims"][0], d["loans"][0]]


def outbox(rig):
    uid = rig.get("lab")["metadata"]["uid"]
    return Stored(rig, names.NOTICES_CONFIGMAP, "outbox.json.zlib.base64"), lambda d: [d, d["cases"][uid]]


def ledger_head(rig):
    return Stored(rig, f"{names.LEDGER_CONFIGMAPS}head", "head"), lambda d: [d, d["wins"][0]]


def ledger_day(rig):
    return Stored(rig, f"{names.LEDGER_CONFIGMAPS}head", ledger_head(rig)[0].read()["open"]), lambda d: [d]


@pytest.mark.parametrize("document", [state, outbox, ledger_head, ledger_day])
def test_stored_fields_that_we_do_not_know_are_handed_on(new_rig, document):
    rig = new_rig(LENDING, cards=2).add("lab", kind="Deployment").run(1).add("next", kind="Deployment")
    rig.add("rival", activity="busy").run(16).stop()
    stored, places_in = document(rig)
    for place in places_in(before := stored.read()):
        place |= LATER
    stored.write(before)
    rig.start().add("another", activity="busy").run(8).stop()
    assert rig.outcomes() == ["freed", "freed"]
    assert (after := stored.read()) != before
    assert all(place.get("later") == LATER["later"] for place in places_in(after))
