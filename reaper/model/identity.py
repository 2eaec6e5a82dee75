"""Which workload is meant, in memory and in all that is stored."""

from typing import NamedTuple, Protocol

from bailiff.kube.objects import Meta


class Identity(NamedTuple):
    """The first five describe the object that Events are about: of a group, its oldest pod."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    group: str = ""  # the UID of a group of bare pods

    @property
    def key(self) -> str:
        """The same as `Workload.uid`."""
        return self.group or self.uid

    @property
    def place(self) -> tuple[str, str, str]:
        """What stays the same when the workload is deleted and created again."""
        return self.namespace, self.kind, self.name

    @property
    def meta(self) -> Meta:
        return Meta(self.name, self.namespace, self.uid)

    @property
    def for_log(self) -> dict[str, str]:
        return {"namespace": self.namespace, "workload": f"{self.kind}/{self.name}", "uid": self.uid}


class _Stored(Protocol):
    @property
    def uid(self) -> str: ...


def identity_in(stored: _Stored) -> Identity:
    """Of a reclaim, a loan, a request, a link or a notice's facts. They all spell it alike, but not all have groups."""
    return Identity(*(getattr(stored, field, "") for field in Identity._fields))


def short(uid: str) -> str:
    """For where thousands are stored."""
    return uid[:13]
