"""A real mail server on loopback that keeps what it gets, for the demo and the tests."""

import email
import email.policy
import html
import re
import threading
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

from bailiffctl.sandbox.processes import free_port, wait_for

_HOST = "127.0.0.1"
_LINK = re.compile(r"^https?://\S+/w/[\w.-]+$", re.MULTILINE)
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="5">
<meta name="viewport" content="width=device-width"><meta name="referrer" content="no-referrer"><title>Inbox</title>
<style>body {font: 16px/1.5 system-ui; max-width: 44rem; margin: auto; padding: 1rem; color-scheme: light dark}
article {border-top: 1px solid #8886} h2 {font-size: 1.1rem; margin-bottom: 0}
pre {font: inherit; white-space: pre-wrap; overflow-wrap: anywhere}</style><h1>Inbox</h1>"""


class Mail(NamedTuple):
    to: tuple[str, ...]  # as the envelope has it
    message: EmailMessage

    @property
    def subject(self) -> str:
        return str(self.message["Subject"])

    @property
    def body(self) -> str:
        return str(self.message.get_content()).replace("\r\n", "\n")

    @property
    def link(self) -> str | None:
        return found[0] if (found := _LINK.search(self.body)) else None


class Inbox:
    """Use as `with Inbox() as inbox`. `url` is for an email receiver, and `page_url` for a browser.

    Each mail is also saved in `folder`, if one is given. `options` go to aiosmtpd, for TLS and passwords.
    """

    def __init__(self, folder: Path | None = None, **options: Any) -> None:
        self.mails: list[Mail] = []
        self.refusals: dict[str, str] = {}  # by address, or "*": the answer to give instead of accepting
        self.port, self._folder = free_port(), folder
        self.url = f"smtp://{_HOST}:{self.port}"
        self._smtp = Controller(self, _HOST, self.port, server_hostname="inbox", ready_timeout=30, **options)

    def __enter__(self) -> "Inbox":
        inbox = self

        class Page(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response(200)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.end_headers()
                self.wfile.write(inbox.page().encode())

            def log_message(self, *_: Any) -> None:
                pass

        self._smtp.start()
        self._web = ThreadingHTTPServer((_HOST, 0), Page)
        self.page_url = f"http://{_HOST}:{self._web.server_port}/"
        threading.Thread(target=self._web.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._web.shutdown()
        self._web.server_close()
        self._smtp.stop()

    def to(self, address: str) -> list[Mail]:
        return [mail for mail in self.mails if address in mail.to]

    def wait_for(self, address: str, subject: str = "", seconds: float = 60) -> Mail:
        """The latest mail to that address whose subject holds this text."""
        what = f"a mail to {address} about {subject!r}"
        return wait_for(lambda: [mail for mail in self.to(address) if subject in mail.subject], what, seconds)[-1]

    def page(self) -> str:
        articles = (
            f"<article><h2>{html.escape(mail.subject)}</h2>"
            f"<small>{html.escape(', '.join(mail.to))}, {html.escape(str(mail.message['Date']))}</small><pre>"
            + _LINK.sub(r'<a href="\g<0>" target="_blank">\g<0></a>', html.escape(mail.body))
            + "</pre></article>"
            for mail in reversed(self.mails)
        )
        return _PAGE + ("".join(articles) or "<p>No mail yet.</p>")

    async def handle_RCPT(self, server: SMTP, session: Session, envelope: Envelope, address: str, _: object) -> str:
        if refusal := self.refusals.get(address) or self.refusals.get("*"):
            return refusal
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        content = envelope.original_content or b""
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{len(self.mails) + 1:03}.eml").write_bytes(content)
        self.mails.append(
            Mail(tuple(envelope.rcpt_tos), email.message_from_bytes(content, policy=email.policy.default))
        )
        return "250 OK"
