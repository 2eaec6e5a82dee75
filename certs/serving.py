"""A TLS context whose certificate can change while it serves."""

import ssl
import tempfile

from certs.issue import KeyPair


def server_context(pair: KeyPair) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # the ssl module loads keys only from files
        file.write(pair.certificate + b"\n" + pair.key)
        file.flush()
        context.load_cert_chain(file.name)
    return context


class SwitchingTls:
    """Each handshake switches to the newest context. A bad pair loaded into the live one would break it for good."""

    def __init__(self) -> None:
        self.context = self._newest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._switch
        self.pair: KeyPair | None = None

    def serve(self, pair: KeyPair) -> None:
        if pair != self.pair:
            self._newest, self.pair = server_context(pair), pair

    def _switch(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object) -> None:
        connection.context = self._newest
