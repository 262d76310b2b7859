"""The optional parts of an installation."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing(extra: str, user: str) -> Iterator[None]:
    """Around the imports of what an extra installs."""
    try:
        yield
    except ImportError as error:
        message = f"{user} needs the extra {extra} ({error}); {how_to_install(extra)}"
        raise type(error)(message, name=error.name) from error


def how_to_install(extra: str) -> str:
    return f'in a clone of oxios, run: pip install ".[{extra}]"'
