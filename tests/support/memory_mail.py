"""A stand-in for the SMTP client that keeps what it is given. test_channels.py sends to a real server."""

import email
import email.policy

from aiosmtplib import SMTPRecipientRefused, SMTPRecipientsRefused

from bailiffctl.sandbox.inbox import Mail


class MemoryInbox:
    def __init__(self):
        self.mails = []
        self.refusals = {}  # by address, or "*": the answer to give instead of accepting

    def to(self, address):
        return [mail for mail in self.mails if address in mail.to]

    async def sendmail(self, sender, recipients, content):
        (address,) = recipients
        if refusal := self.refusals.get(address) or self.refusals.get("*"):
            raise SMTPRecipientsRefused([SMTPRecipientRefused(int(refusal[:3]), refusal[4:], address)])
        self.mails.append(Mail((address,), email.message_from_bytes(content, policy=email.policy.default)))

    async def connect(self):
        pass

    async def quit(self, timeout):
        pass

    def close(self):
        pass
