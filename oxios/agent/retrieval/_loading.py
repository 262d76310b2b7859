"""What to tell a user whose model does not load."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest, Unavailable


@contextmanager
def loading(model: str, source: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InvalidRequest(
            f"the {model} embedder needs {error.name}", remedy=how_to_install("embeddings")
        ) from None
    except Exception as error:  # These libraries raise plain Exception.
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"cannot load {model} from {source}: {cause}", remedy=remedy) from None
