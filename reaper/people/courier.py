"""Words one letter, at the moment that it is sent, and hands it to its receiver's channel."""

import asyncio
from collections.abc import Mapping

import aiohttp
from msgspec.structs import replace

from bailiff.policy.model import Policy, Receiver
from reaper import wording
from reaper.people import links
from reaper.people.channels import TIMEOUT, NotAccepted, Parcel, chat, slack, webhooks
from reaper.people.contacts import FALLBACK
from reaper.people.messages import Reader, compose
from reaper.people.outbox import Letter

_SLOWEST = 3 * TIMEOUT  # mail and apprise take several steps, each with a limit of its own


def parcel_for(
    letter: Letter, deadline: float, receiver: Receiver, policy: Policy, credentials: Mapping[str, str], now: float
) -> Parcel:
    facts, to = letter.facts, letter.to
    if deadline != facts.deadline:
        with wording.times_in(facts.zone):
            text = facts.text.replace(wording.moment(facts.deadline), wording.moment(deadline))
        facts = replace(facts, deadline=deadline, text=text)
    own = bool(to.address) and to.source not in ("", FALLBACK)
    trusted = (own or receiver.links) and not to.instead_of
    useful = letter.event == "warning" or (letter.event == "reclaim" and facts.reversible)
    link, key = "", credentials.get(links.KEY, "")
    if trusted and useful and facts.uid and policy.portal.url and links.is_usable(key):
        claim = links.Claim(facts.api_version, facts.kind, facts.namespace, facts.name, facts.uid, int(now))
        link = links.link_to(policy.portal.url, claim, key)
    message = compose(letter.event, facts, Reader(to.source, own, link, to.instead_of), letter.at, now)
    return Parcel(receiver, credentials, to.address, letter.event, facts, message, letter.id, link)


async def hand_over(session: aiohttp.ClientSession, parcel: Parcel) -> None:
    """Raises NotAccepted."""
    try:
        async with asyncio.timeout(_SLOWEST if parcel.receiver.format in ("email", "apprise") else TIMEOUT):
            match parcel.receiver.format:
                case "email":
                    from reaper.people.channels import mail  # only those who use it pay for its memory

                    await mail.send(parcel)
                case "slack-dm":
                    await slack.send(session, parcel)
                case "apprise":
                    await chat.send(parcel)
                case _:
                    await webhooks.send(session, parcel)
    except NotAccepted:
        raise
    except TimeoutError:
        raise NotAccepted("it does not answer") from None
    except Exception as error:  # no receiver may end the reaper, and an exception's own text could hold the URL
        raise NotAccepted(f"it cannot be reached ({type(error).__name__})") from None
