"""The stateful interpreter: IPython, as a guest in a persistent sandbox."""

import importlib.util


def has_ipython() -> bool:
    return all(map(importlib.util.find_spec, ("IPython", "matplotlib_inline")))
