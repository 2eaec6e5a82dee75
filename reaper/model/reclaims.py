"""What outlives a workload's pods: its reclaims and loans, and a hold on the fleet. `reaper.state` stores them."""

from typing import Literal

from bailiff.kube.objects import Partial, Pod

EVERYWHERE = ""

Outcome = Literal["pending", "freed", "stuck", "restored", "undone", "failed"]
OPEN = ("pending", "freed", "stuck")  # the workload has not come back


class Reclaim(Partial, frozen=True):
    at: float
    namespace: str
    kind: str
    name: str
    uid: str
    verb: str
    gpus: float
    free_by: float  # when its pods should be gone
    pod: str  # one of its holders' UIDs
    outcome: Outcome = "pending"
    undone_by: str = ""
    server: tuple[str, str] | None = None  # JupyterHub's names for the user and the server
    owner: str = ""
    api_version: str = ""
    group: str = ""  # as in Identity
    waived: bool = False  # its submitter asked for it
    unconfirmed: bool = False  # it is recorded, but its writes have not all been answered
    left: float = 0  # GPUs that it meant to take and did not; `gpus` are those that it took
    deleted: bool = False  # what it left of the workload has gone since
    restoring: str = ""  # why the reaper is restoring it, until that has been settled


class Loan(Partial, frozen=True):
    """A released workload that comes back by itself."""

    reclaimed_at: float
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    generation: int  # the workload's metadata.generation just after the release
    pods: tuple[tuple[int, Pod], ...]  # how many of each shape


class Hold(Partial, frozen=True):
    since: float
    busy: int  # how many workloads were working
    quiet: tuple[str, ...]  # short UIDs of those that have not recovered
    scopes: dict[str, float] = {}  # when the hold began in each namespace; EVERYWHERE is the whole cluster

    @property
    def began(self) -> dict[str, float]:
        return self.scopes or {EVERYWHERE: self.since}


class State(Partial, frozen=True):
    version: int
    leader: str = ""  # each new leader writes this, after which a former one's writes conflict
    reclaims: tuple[Reclaim, ...] = ()
    hold: Hold | None = None
    lifted_at: float = 0
    keep_until_seen: dict[str, float] = {}
    loans: tuple[Loan, ...] = ()
    # For links that name only a pod: the UID of each warned group, by the short UID of the pod in its warning.
    warned_groups: dict[str, str] = {}
