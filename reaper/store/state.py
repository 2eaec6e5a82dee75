"""The state ConfigMap: recent reclaims, a mass-idle hold, and a summary for the command line."""

from collections.abc import Mapping

import msgspec
import structlog
from msgspec.structs import replace

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data, Json, dig
from bailiff.kube.resources import CONFIGMAPS
from bailiff.times import DAY
from reaper.model.reclaims import Loan, Outcome, Reclaim, State

log = structlog.get_logger()

VERSION = 1
STATE_KEY, SUMMARY_KEY = "state.json", "summary.json"
PATH = CONFIGMAPS.path(names.NAMESPACE, names.STATE_CONFIGMAP)
MAX_RECLAIMS = 500
MAX_KEEP_UNTILS = 1000
MAX_LOAN_BYTES = 192 * 1024
_KEPT_FOR = 7 * DAY


class TooNew(ValueError):
    pass


def decode_state(data: Mapping[str, str]) -> State:
    """Raises ValueError."""
    text = data.get(STATE_KEY, "")
    version = dig(msgspec.json.decode(text), "version")
    if isinstance(version, int) and version > VERSION:
        raise TooNew(f"{names.STATE_CONFIGMAP} has version {version}, and this gpu-bailiff reads version {VERSION}")
    return msgspec.json.decode(text, type=State)


class StateStore:
    """The leader's copy is the truth: whatever happens to the ConfigMap, it is written back."""

    def __init__(self, kube: Kube) -> None:
        self.state = State(VERSION)
        self.too_new = ""  # while a later release's state is there, it is left alone and nothing is reclaimed
        self.lift_asked = False
        self.found: Mapping[str, str] = {}  # the ConfigMap's data, as the previous leader left it
        self._kube = kube
        self._version: str | None = None
        self._stored: State | None = None

    async def load(self, leader: str) -> bool:
        """For a new leader. Returns whether an earlier one's state was there."""
        configmap = await self._kube.find(PATH, Data)
        self.found = configmap.data if configmap else {}
        self._take(configmap)
        self.state = replace(self._stored or State(VERSION), leader=leader)
        found = self._stored is not None
        await self.save()
        return found

    async def refresh(self) -> None:
        self._take(await self._kube.find(PATH, Data))

    def _take(self, configmap: Data | None) -> None:
        version = configmap.metadata.resource_version if configmap else None
        if version and version == self._version:
            return
        self._version, self._stored, self.too_new = version, None, ""
        self.lift_asked = bool(configmap and names.LIFT_HOLD in configmap.metadata.annotations)
        try:
            self._stored = decode_state(configmap.data) if configmap else None
        except TooNew as error:
            self.too_new = str(error)
        except (ValueError, RecursionError) as error:
            log.error("the state cannot be read, and is replaced", cause=str(error))

    def add(self, reclaim: Reclaim) -> None:
        recent = [old for old in self.state.reclaims if reclaim.at - old.at < _KEPT_FOR]
        if len(recent) >= MAX_RECLAIMS:  # attempts that failed must not push out what the budget counts
            recent = [old for old in recent if old.outcome != "failed"]
        self.state = replace(self.state, reclaims=(*recent, reclaim)[-MAX_RECLAIMS:])

    def lend(self, loan: Loan) -> None:
        loans = (*(old for old in self.state.loans if old.uid != loan.uid), loan)
        if len(msgspec.json.encode(loans)) <= MAX_LOAN_BYTES:
            self.state = replace(self.state, loans=loans)
        else:
            log.warning("too many loans, so this one is restored only if asked", name=loan.name, uid=loan.uid)

    def settle(self, reclaim: Reclaim, outcome: Outcome, undone_by: str = "") -> None:
        settled = replace(reclaim, outcome=outcome, undone_by=undone_by[:128])
        self.state = replace(
            self.state, reclaims=tuple(settled if old == reclaim else old for old in self.state.reclaims)
        )

    async def save(self, summary: bytes | None = None) -> None:
        """Raises ApiError, with 409 if someone else has written since we read."""
        if self.too_new or (self.state == self._stored and not summary and not self.lift_asked):
            return
        state = self.state
        data = {STATE_KEY: msgspec.json.encode(state).decode()} | ({SUMMARY_KEY: summary.decode()} if summary else {})
        if self._version is None:
            body: Json = {"metadata": {"name": names.STATE_CONFIGMAP}, "data": data}
            written = await self._kube.create(CONFIGMAPS.path(names.NAMESPACE), body)
        else:
            lifted = {"annotations": {names.LIFT_HOLD: None}} if self.lift_asked and not state.hold else {}
            written = await self._kube.patch(
                PATH, {"metadata": {"resourceVersion": self._version} | lifted, "data": data}
            )
        self._version, self._stored = written["metadata"]["resourceVersion"], state
        self.lift_asked = names.LIFT_HOLD in (written["metadata"].get("annotations") or {})
