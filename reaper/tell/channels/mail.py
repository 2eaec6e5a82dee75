"""The format `email`: plain text, over SMTP."""

import re
import ssl
import time
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate

import aiosmtplib
import yarl

from bailiff.policy.people import name_and_address
from bailiff.text import printable
from reaper.tell.channels import TIMEOUT, Delivery, NotAccepted

_FORM = (
    "the URL must look like smtp://user:password@host:587 or smtps://host, with no options but caKey and starttls=no"
)
_WHOLE_LINES = SMTP.clone(max_line_length=998)  # so that neither a link nor a command is wrapped


async def send(delivery: Delivery) -> None:
    url = _server(delivery.secret(delivery.receiver.url_key))
    implicit, ca_key = url.scheme == "smtps", url.query.get("caKey")
    client = aiosmtplib.SMTP(
        hostname=url.host,
        port=url.explicit_port or (465 if implicit else 587 if url.user else 25),
        username=url.user,
        password=(url.password or "") if url.user else None,
        use_tls=implicit,
        # A password goes only over TLS. Without one, None takes STARTTLS where it is offered.
        start_tls=False if implicit or "starttls" in url.query else True if url.user else None,
        tls_context=ssl.create_default_context(cadata=delivery.secret(ca_key)) if ca_key else None,
        timeout=TIMEOUT,
    )
    try:
        await client.connect()
        sender = name_and_address(delivery.receiver.sender)[1]
        await client.sendmail(sender, [delivery.address], mail_for(delivery).as_bytes())
        await _take_leave(client)
    except aiosmtplib.SMTPRecipientsRefused as error:
        raise _answer(error.recipients[0], url) from None
    except aiosmtplib.SMTPResponseException as error:
        raise _answer(error, url) from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise NotAccepted(_mishap(error)) from None
    finally:
        client.close()


def mail_for(delivery: Delivery) -> EmailMessage:
    name, sender = name_and_address(delivery.receiver.sender)
    domain, body = sender.rpartition("@")[2], delivery.message.body
    mail = EmailMessage(_WHOLE_LINES)
    mail["From"], mail["To"] = Address(name or "gpu-bailiff", addr_spec=sender), delivery.address
    mail["Subject"] = delivery.message.subject.replace("=?", "= ?")  # an encoded word could hold a line break
    mail["Date"], mail["Message-ID"] = formatdate(time.time(), usegmt=True), f"<{delivery.id}@{domain}>"
    if delivery.thread and delivery.thread != delivery.id:
        mail["In-Reply-To"] = mail["References"] = f"<{delivery.thread}@{domain}>"
    mail["Auto-Submitted"], mail["X-Auto-Response-Suppress"] = "auto-generated", "All"  # no vacation replies
    mail.set_content(body, cte=None if body.isascii() else "base64")
    return mail


def _server(text: str) -> yarl.URL:
    try:
        url = yarl.URL(text)
    except ValueError:
        raise NotAccepted(_FORM) from None
    known = set(url.query) <= {"caKey", "starttls"} and url.query.get("starttls", "no") == "no"
    if url.scheme not in ("smtp", "smtps") or not url.host or url.path.strip("/") or url.fragment or not known:
        raise NotAccepted(_FORM)
    return url


async def _take_leave(client: aiosmtplib.SMTP) -> None:
    """Ends the SMTP session. Errors are ignored, since the mail has already been accepted."""
    try:
        await client.quit(timeout=1)
    except (aiosmtplib.SMTPException, OSError):
        return


def _answer(error: aiosmtplib.SMTPResponseException, url: yarl.URL) -> NotAccepted:
    said = re.sub(r"\S*/w/\S+", "(the link)", error.message)  # a spam filter may quote it
    said = said.replace(url.password, "(the password)") if url.password else said
    cause = f"the mail server answers {error.code} {printable(' '.join(said.split()))[:200]}"
    if isinstance(error, aiosmtplib.SMTPRecipientRefused | aiosmtplib.SMTPDataError) and error.code != 421:
        return NotAccepted(cause, "final" if error.code >= 500 else "parcel")
    return NotAccepted(cause)


def _mishap(error: BaseException) -> str:
    """Describes a failure in our own words, since the library's messages would reveal the server's name."""
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return "the mail server's certificate is not trusted for its name: put its CA in the Secret, and add ?caKey=KEY"
    if isinstance(cause, ssl.SSLError):
        return "the TLS handshake failed: smtps:// is for TLS from the start, and smtp:// for STARTTLS"
    if "STARTTLS" in str(error):
        return "the mail server offers no STARTTLS, so the password is not sent"
    if "AUTH" in str(error):
        return "the mail server takes no password"
    return f"the mail server cannot be reached ({type(cause).__name__})"
