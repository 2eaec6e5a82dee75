"""The bound on personal notices. Tenants decide who is told and how often, and it is the site's relay that sends."""

from bailiff.times import HOUR
from reaper.model.documents import Stored
from reaper.tell.outbox import Notice

PER_ADDRESS, PER_NAMESPACE = (
    20,
    300,
)  # in an hour; the first is for one namespace too, so that none can use up another's
_FOR_RECLAIMS = 1.5  # of either bound, so that other notices cannot crowd these out


class Spent(Stored, frozen=True):
    until: float  # an hour after the first of these notices
    count: int


def room_at(spent: dict[str, Spent], notice: Notice) -> float:
    """From when the notice may be sent."""
    share = _FOR_RECLAIMS if notice.event == "reclaim" else 1
    full = (spent[key] for key, bound in _bounds(notice).items() if key in spent and spent[key].count >= bound * share)
    return max((each.until for each in full), default=0)


def spend(spent: dict[str, Spent], notice: Notice, now: float) -> None:
    for key in _bounds(notice):
        before = spent[key] if key in spent and now < spent[key].until else Spent(now + HOUR, 0)
        spent[key] = Spent(before.until, before.count + 1)


def _bounds(notice: Notice) -> dict[str, int]:
    if not notice.to.address:
        return {}
    user, _, domain = notice.to.address.lower().partition("@")
    scope = f"{notice.to.receiver} {notice.facts.namespace}"
    return {scope: PER_NAMESPACE, f"{scope} {user.partition('+')[0]}@{domain}": PER_ADDRESS}  # ann+1 reaches ann
