"""The servers that a test runs against: by default, only the sandbox's own."""

import pytest

from bailiffctl.sandbox.servers import SERVERS

EACH_SERVER = [pytest.param(name, marks=() if "sandbox" in name else pytest.mark.servers) for name in SERVERS]
