from contextlib import ExitStack

import pytest

from tests.support.rig import Rig


@pytest.fixture
def new_rig():
    """Makes a `Rig`, and closes the one before."""
    with ExitStack() as stack:

        def make(*arguments, **options):
            stack.close()
            return stack.enter_context(Rig(*arguments, **options))

        yield make
