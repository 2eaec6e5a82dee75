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
from bailiff.times import MINUTE
from reaper.tell.channels import TIMEOUT, Delivery, NotAccepted

_FORM = (
    "the URL must look like smtp://user:password@host:587 or smtps://host, with no options but caKey and starttls=no"
)
_WHOLE_LINES = SMTP.clone(max_line_length=998)  # so that neither a link nor a command is wrapped
_AFTER_DATA = 10 * MINUTE  # RFC 5321, 4.5.3.2.6: a server may filter the mail before it answers
_STATUS = re.compile(r"#?(5\.\d+\.\d+)\b")  # RFC 3463
_NO_MAILBOX = re.compile(r"5\.1\.([0-6]|10)|5\.2\.[0-2]|5\.4\.1")  # the last is Microsoft's
_BAD_CONTENT = re.compile(r"5\.1\.1|5\.3\.4|5\.6\.\d+")
# Servers put off refusing the client or the sender until RCPT, and do not always give a status that tells.
_ABOUT_US = re.compile(r"\b(sender|helo|client host|authenticat\w+|relay(ing)?(?! recipient))\b", re.IGNORECASE)


async def send(delivery: Delivery) -> None:
    url = _server(delivery.secret(delivery.receiver.url_key))
    implicit, ca_key = url.scheme == "smtps", url.query.get("caKey")
    sender, content = name_and_address(delivery.receiver.sender)[1], mail_for(delivery).as_bytes()
    client = aiosmtplib.SMTP(
        hostname=url.host,
        local_hostname=sender.rpartition("@")[2],  # a pod's own name is no full domain name
        port=url.explicit_port or (465 if implicit else 587 if url.user else 25),
        username=url.user,
        password=(url.password or "") if url.user else None,
        use_tls=implicit,
        # A password goes only over TLS. Without one, None takes STARTTLS where it is offered.
        start_tls=False if implicit or "starttls" in url.query else True if url.user else None,
        tls_context=ssl.create_default_context(cadata=delivery.secret(ca_key)) if ca_key else None,
        timeout=TIMEOUT,
    )
    sent = False
    try:
        await client.connect()
        await client.mail(sender, timeout=MINUTE)
        await client.rcpt(delivery.address, timeout=MINUTE)
        sent = True
        await client.data(content, timeout=_AFTER_DATA)
        await _take_leave(client)
    except (aiosmtplib.SMTPException, OSError) as error:
        if isinstance(error, aiosmtplib.SMTPResponseException) and error.code >= 400:
            raise _answer(error, url) from None
        if sent:
            raise NotAccepted("the mail server does not say whether it has taken the mail", unconfirmed=True) from None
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
    if not isinstance(error, aiosmtplib.SMTPRecipientRefused | aiosmtplib.SMTPDataError) or error.code in (421, 530):
        return NotAccepted(cause)
    if error.code < 500:
        return NotAccepted(cause, "parcel")
    return NotAccepted(cause, "final") if _is_about_this_mail(error) else NotAccepted(cause, by_rule=True)


def _is_about_this_mail(error: aiosmtplib.SMTPResponseException) -> bool:
    """Only what clearly is. Any other refusal ends once an admin has mended the relay, or a quota has refilled."""
    status, at_rcpt = _STATUS.match(error.message), isinstance(error, aiosmtplib.SMTPRecipientRefused)
    if _ABOUT_US.search(re.sub(r"\S+@\S+", "", error.message)):
        return False
    if status:
        return (_NO_MAILBOX if at_rcpt else _BAD_CONTENT).fullmatch(status[1]) is not None
    return at_rcpt and 550 <= error.code <= 553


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
