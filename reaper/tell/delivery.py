"""Words one notice, at the moment that it is sent, and hands it to its receiver's channel."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from bailiff.policy.model import Policy, Receiver
from bailiff.times import MINUTE, moment, times_in
from reaper.tell import links
from reaper.tell.channels import TIMEOUT, Delivery, NotAccepted, chat
from reaper.tell.contacts import FALLBACK, FORMER
from reaper.tell.messages import Reader, compose
from reaper.tell.outbox import Notice

_SLOWEST, _SLOWEST_MAIL = 3 * TIMEOUT, 25 * MINUTE  # a notice takes several steps, each with a limit of its own


def delivery_for(
    notice: Notice, deadline: float, receiver: Receiver, policy: Policy, credentials: Mapping[str, str], now: float
) -> Delivery:
    facts, to = notice.facts, notice.to
    if deadline != facts.deadline:
        with times_in(facts.zone):
            text = facts.text.replace(moment(facts.deadline), moment(deadline))
        facts = replace(facts, deadline=deadline, text=text)
    own = bool(to.address) and to.source not in ("", FALLBACK, FORMER)
    trusted = (own or receiver.links) and not to.instead_of and to.source != FORMER
    useful = notice.event == "warning" or (notice.event == "reclaim" and facts.reversible)
    link, key = "", credentials.get(links.KEY, "")
    if trusted and useful and facts.uid and policy.portal.url and links.is_usable(key):
        claim = links.Claim(
            facts.api_version, facts.kind, facts.namespace, facts.name, facts.uid, int(now), facts.group
        )
        link = links.link_to(policy.portal.url, claim, key)
    message = compose(notice.event, facts, Reader(to.source, own, link, to.instead_of), notice.at, now)
    return Delivery(receiver, credentials, to.address, notice.event, facts, message, notice.id, link)


async def hand_over(delivery: Delivery) -> None:
    """Raises NotAccepted. A channel is loaded when it is first used, as each library costs memory."""
    try:
        async with asyncio.timeout(_SLOWEST_MAIL if delivery.receiver.format == "email" else _SLOWEST):
            match delivery.receiver.format:
                case "email":
                    from reaper.tell.channels import mail

                    await mail.send(delivery)
                case "slack-dm":
                    from reaper.tell.channels import slack

                    await slack.send(delivery)
                case "apprise":
                    await chat.send(delivery)
                case _:
                    from reaper.tell.channels import webhooks

                    await webhooks.send(delivery)
    except NotAccepted:
        raise
    except TimeoutError:
        raise NotAccepted("it does not answer", unconfirmed=delivery.receiver.format != "json") from None
    except Exception as error:  # no receiver may end the reaper, and an exception's own text could hold the URL
        raise NotAccepted(f"it cannot be reached ({type(error).__name__})") from None
