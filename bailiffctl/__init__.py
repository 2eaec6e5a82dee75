"""The command line, a file per command."""

import bailiff  # noqa: F401 - it makes the released import paths work
