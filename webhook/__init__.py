"""The admission webhook."""

import bailiff  # noqa: F401 - it makes the released import paths work
