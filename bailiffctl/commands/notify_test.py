import asyncio
import time
from base64 import b64decode
from typing import Annotated

import typer
from msgspec import Struct

from bailiff import names
from bailiff.kube.client import Kube
from bailiff.kube.objects import Data
from bailiff.kube.resources import CONFIGMAPS, SECRETS
from bailiff.policy.environment import policy_from
from bailiff.policy.model import Policy, Receiver
from bailiff.policy.people import PERSONAL, is_address, is_allowed
from bailiff.text import quoted
from bailiff.times import HOUR
from bailiffctl import options
from bailiffctl.output import NEGATIVE, fail, print_json, say
from bailiffctl.session import with_cluster
from reaper.model.facts import Facts
from reaper.tell.channels import NotAccepted
from reaper.tell.contacts import OWNER
from reaper.tell.delivery import delivery_for, hand_over
from reaper.tell.messages import Message
from reaper.tell.outbox import Notice, Recipient, receiver_id

_ONLY_A_TEST = "This is a test, sent with gpu-bailiff notify-test. There is no such workload, and nothing will happen."


class Attempt(Struct, frozen=True):
    receiver: str
    accepted: bool
    cause: str = ""


def command(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="In one of contacts.domains.")],
    shared: Annotated[bool, typer.Option("--shared", help="Also post to the shared receivers.")] = False,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Send a sample warning from this machine, through each email and slack-dm receiver."""
    if not is_address(address):
        fail(f"{quoted(address)} is not an address: write it like you@example.com")
    try:
        policy, credentials = with_cluster(kubeconfig, context, _read)
    except ValueError as error:
        fail(f"the policy cannot be read: {error}")
    receivers = {receiver_id(r): r for r in policy.notify if shared or r.format in PERSONAL}
    if not receivers:
        fail(f"the policy's notify has no {'receiver' if shared else 'email or slack-dm receiver; see --shared'}")
    if any(receiver.format in PERSONAL for receiver in receivers.values()) and not is_allowed(address, policy.contacts):
        fail(f"{address} is outside contacts.domains ({', '.join(policy.contacts.domains)}), so it would be dropped")
    attempts = asyncio.run(_try_all(list(receivers.values()), address, policy, credentials))
    if output is options.Format.JSON:
        print_json({"address": address, "receivers": attempts})
    else:
        for each in attempts:
            lead, colour = ("ok   ", "green") if each.accepted else ("fail ", "red")
            say(f"{each.receiver}: {each.cause or 'accepted'}", lead=lead, colour=colour)
    raise typer.Exit(0 if all(attempt.accepted for attempt in attempts) else NEGATIVE)


async def _read(kube: Kube) -> tuple[Policy, dict[str, str]]:
    configmap = await kube.find(CONFIGMAPS.path(names.NAMESPACE, names.POLICY_CONFIGMAP), Data)
    secret = await kube.find(SECRETS.path(names.NAMESPACE, names.CREDENTIALS_SECRET), Data) or Data()
    credentials = {key: b64decode(value).decode(errors="replace") for key, value in secret.data.items()}
    return policy_from(configmap.data, {}) if configmap else Policy(), credentials


async def _try_all(
    receivers: list[Receiver], address: str, policy: Policy, credentials: dict[str, str]
) -> list[Attempt]:
    async def attempt(receiver: Receiver) -> Attempt:
        now, name = time.time(), receiver_id(receiver)
        to = Recipient(name, address, OWNER) if receiver.format in PERSONAL else Recipient(name)
        facts = _sample(policy, now)
        delivery = delivery_for(Notice("warning", to, facts, now), facts.deadline, receiver, policy, credentials, now)
        marked = Message(f"[Test] {delivery.message.subject}", f"{_ONLY_A_TEST}\n\n{delivery.message.body}")
        try:
            await hand_over(delivery._replace(message=marked))
        except NotAccepted as refusal:
            return Attempt(name, False, str(refusal))
        return Attempt(name, True)

    return await asyncio.gather(*map(attempt, receivers))


def _sample(policy: Policy, now: float) -> Facts:
    """It has no UID, and so gets no link."""
    return Facts(
        text=_ONLY_A_TEST,
        namespace="example",
        kind="Deployment",
        name="sample",
        reference="deployment/sample",
        title="Deployment sample",
        zone=policy.time_zone,
        gpus=2,
        idle_since=now - HOUR,
        deadline=now + policy.idle.warn_before,
        period=policy.idle.warn_before,
        outcome="scaled to 0",
        reversible=True,
        extend="kubectl bailiff extend -n example deployment/sample 4h",
    )
