import time

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data
from bailiff.times import format_instant
from bailiffctl import options
from bailiffctl.output import NEGATIVE, fail, print_json, say
from bailiffctl.session import with_cluster
from reaper.store import state


def command(
    output: options.Output = options.Format.TEXT, kubeconfig: options.Kubeconfig = None, context: options.Context = None
) -> None:
    """End a mass-idle hold. Idle workloads are then warned as usual."""
    try:
        lifted = with_cluster(kubeconfig, context, _lift)
    except ValueError as error:
        fail(f"the reaper's state cannot be read: {error}")
    if not lifted:
        fail("there is no mass-idle hold", NEGATIVE)
    if output is options.Format.JSON:
        print_json({"lifted": True})
    else:
        say("The reaper lifts the hold at its next sweep.")


async def _lift(kube: Kube) -> bool:
    if not state.decode_state((await kube.get(state.PATH, Data)).data).hold:
        return False
    await kube.patch(state.PATH, {"metadata": {"annotations": {names.LIFT_HOLD: format_instant(time.time())}}})
    return True
