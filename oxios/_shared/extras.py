"""The optional parts of an installation."""


def how_to_install(extra: str) -> str:
    return f'in a clone of oxios, run: pip install ".[{extra}]"'
