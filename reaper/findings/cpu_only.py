"""Only signs of life keep a workload, and its GPUs do nothing."""

from collections.abc import Iterator

from bailiff.text import counted
from reaper.findings.scene import Found, Scene
from reaper.reasons import Reason


class CPUOnly:
    def __init__(self) -> None:
        self._since: dict[str, float] = {}  # by workload UID

    def find(self, scene: Scene) -> Iterator[Found]:
        before, self._since = self._since, {}
        active = {uid: verdict for uid, verdict in scene.verdicts.items() if verdict.reason is Reason.ACTIVE}
        for workload in scene.workloads if active else ():
            verdict = active.get(workload.uid)
            if not verdict or not verdict.sign or verdict.idle_since is None:
                continue
            if any(scene.evidence.clocks[m.holder.uid].reason is not Reason.IDLE for m in workload.members):
                continue
            # Work between two sweeps shows only in `idle_since`.
            since = self._since[workload.uid] = max(before.get(workload.uid, scene.now), verdict.idle_since)
            # The verdict outlasts the last sign for a while, and that time proves nothing.
            if verdict.sign.at - since >= scene.policy.findings.after:
                message = (
                    f"Its {counted(workload.cards, 'GPU')} did no work for {scene.long_enough}, while "
                    f"{verdict.sign.words}: run this part without a GPU."
                )
                yield Found(workload, since, workload.cards, message)
