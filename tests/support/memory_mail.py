"""A stand-in for the SMTP client that keeps what it is given. test_channels.py sends to a real server."""

import asyncio
import email
import email.policy

from aiosmtplib import SMTPReadTimeoutError, SMTPRecipientRefused, SMTPServerDisconnected

from bailiffctl.sandbox.inbox import Mail


class MemoryInbox:
    def __init__(self):
        self.mails = []
        self.refusals = {}  # by address, or "*": the answer to give instead of accepting
        self.delays = {}  # likewise: the seconds for which a mail that has been taken goes unanswered
        self.hangs_up = False  # instead of answering such a mail

    def to(self, address):
        return [mail for mail in self.mails if address in mail.to]

    def client(self):
        return _Client(self)


class _Client:
    def __init__(self, inbox):
        self._inbox = inbox

    async def rcpt(self, address, timeout):
        if refusal := self._inbox.refusals.get(address) or self._inbox.refusals.get("*"):
            raise SMTPRecipientRefused(int(refusal[:3]), refusal[4:], address)
        self._address = address

    async def data(self, content, timeout):
        inbox = self._inbox
        inbox.mails.append(Mail((self._address,), email.message_from_bytes(content, policy=email.policy.default)))
        delay = inbox.delays.get(self._address, inbox.delays.get("*", 0))
        await asyncio.sleep(min(delay, timeout))
        if delay > timeout or inbox.hangs_up:
            raise SMTPServerDisconnected("") if inbox.hangs_up else SMTPReadTimeoutError("")

    async def connect(self):
        pass

    async def mail(self, sender, timeout):
        pass

    async def quit(self, timeout):
        pass

    def close(self):
        pass
