"""Types of command-line options."""

import argparse
import math
from pathlib import Path


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("it must be above 0")
        return value

    return number


def new_file(text):
    """Found out now, and not after minutes of measuring."""
    if not (path := Path(text)).parent.is_dir():
        raise argparse.ArgumentTypeError(f"{path.parent} is not a folder")
    return path
