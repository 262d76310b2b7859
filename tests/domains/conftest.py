import uuid

import pytest


@pytest.fixture
def team():
    """A space that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def boss(mint, team):
    return mint("supervisor", spaces=team)


@pytest.fixture
def stranger(mint, team):
    """Its space's name begins with the boss's."""
    return mint("supervisor", spaces=f"{team}-old")
