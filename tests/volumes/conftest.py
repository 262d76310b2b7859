import uuid

import pytest


@pytest.fixture
def top():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def backend(server, top):
    """Holds a volume of its own, and every volume beneath."""
    handle = server.mint("supervisor", volume=top)
    yield handle
    server.owner.tokens.revoke(id=handle.token.id)
    if server.owner.volumes.list(name=top).volumes:
        server.owner.volumes.delete(name=top, recursive=True)


@pytest.fixture
def tenant(backend, top):
    return lambda name="acme", **terms: backend.narrow(volume=f"{top}/{name}", **terms)
