"""Debian's Postfix, unpacked into a folder of its own. It listens on loopback, relays nothing and asks no DNS."""

import email
import email.policy
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from bailiffctl.sandbox.inbox import Mail
from bailiffctl.sandbox.processes import Process, free_port, wait_for
from certs.issue import issue_ca, issue_leaf

_QUEUES = (
    "active",
    "bounce",
    "corrupt",
    "defer",
    "deferred",
    "flush",
    "hold",
    "incoming",
    "private",
    "public",
    "trace",
)
_MAIN = """
compatibility_level = 3.6
myhostname = mail.example.com
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks =
mydestination =
alias_maps =
default_transport = error
relay_transport = error
smtpd_peername_lookup = no
smtp_dns_support_level = disabled

daemon_directory = {root}/files/usr/lib/postfix/sbin
shlib_directory = no
meta_directory = {root}
queue_directory = {root}/queue
data_directory = {root}/data
maillog_file = {root}/log
maillog_file_prefixes = {root}
import_environment = MAIL_CONFIG LD_LIBRARY_PATH
mail_owner = daemon
setgid_group = mail

virtual_mailbox_domains = example.com
virtual_mailbox_base = {root}/mail
virtual_mailbox_maps = inline:{{ {mailboxes} }}
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534

smtpd_tls_security_level = encrypt
smtpd_tls_chain_files = {root}/tls.pem
smtpd_helo_required = yes
smtpd_helo_restrictions = reject_invalid_helo_hostname, reject_non_fqdn_helo_hostname
smtpd_sender_restrictions = reject_non_fqdn_sender, reject_unlisted_sender
smtpd_relay_restrictions = reject_unauth_destination
smtpd_recipient_restrictions = reject_non_fqdn_recipient, reject_unlisted_recipient
smtpd_data_restrictions = reject_unauth_pipelining
smtpd_forbid_bare_newline = reject
strict_rfc821_envelopes = yes
strict_7bit_headers = yes
strict_8bitmime_body = yes
strict_mime_encoding_domain = yes
disable_vrfy_command = yes
"""
_MASTER = """
127.0.0.1:{port} inet n - n - - smtpd
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
tlsmgr unix - - n 1000? 1 tlsmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
error unix - - n - - error
virtual unix - n n - - virtual
anvil unix - - n - 1 anvil
proxymap unix - - n - - proxymap
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    def __init__(self, root, users):
        self._root, self.port = root, free_port()
        subprocess.run(["apt-get", "-qq", "download", "postfix"], cwd=root, check=True)
        subprocess.run(["dpkg-deb", "--extract", next(root.glob("*.deb")), root / "files"], check=True)
        for name, owner in {"data": "daemon", "mail": "nobody", **{f"queue/{q}": "daemon" for q in _QUEUES}}.items():
            (root / name).mkdir(0o700, parents=True)
            shutil.chown(root / name, owner)
        (root / "queue/pid").mkdir()
        ca = issue_ca(time.time(), 3600)
        leaf, self.ca = issue_leaf(ca, ["127.0.0.1"], time.time(), 3600), ca.certificate.decode()
        (root / "tls.pem").write_bytes(leaf.key + leaf.certificate)
        mailboxes = ", ".join(f"{user}@example.com={user}/" for user in users)
        (root / "main.cf").write_text(_MAIN.format(root=root, mailboxes=mailboxes))
        (root / "master.cf").write_text(_MASTER.format(port=self.port))
        (root / "log").touch()
        libraries = root / "files/usr/lib/postfix"
        command = [libraries / "sbin/master", "-d", "-c", root]
        self.process = Process(command, root / "master.log", {"LD_LIBRARY_PATH": str(libraries)})

    @property
    def log(self):
        self.process.check_running()
        return (self._root / "log").read_text()

    def to(self, user):
        files = sorted((self._root / "mail" / user).glob("new/*"), key=os.path.getmtime)
        return [Mail((user,), email.message_from_bytes(f.read_bytes(), policy=email.policy.default)) for f in files]


@contextmanager
def postfix(*users):
    """With a mailbox at example.com for each of `users`. It needs root, to change to the accounts that it runs as."""
    with tempfile.TemporaryDirectory(prefix="postfix-") as folder:  # those accounts cannot enter pytest's folders
        os.chmod(folder, 0o755)
        server = Postfix(Path(folder), users)
        try:
            wait_for(lambda: "daemon started" in server.log, "Postfix")
            yield server
        finally:
            server.process.stop()
