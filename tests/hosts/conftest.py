import pytest

from hosts.places import IN_THE_MACHINE

collect_ignore_glob = [] if IN_THE_MACHINE else ["*"]


@pytest.fixture(scope="session", autouse=True)
def _only_in_the_machine():
    """A file that is named on the command line is collected all the same."""
    if not IN_THE_MACHINE:
        pytest.skip("run these with make test-hosts")
