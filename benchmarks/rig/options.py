"""Types of command-line options."""

import argparse
import math


def positive(kind):
    def number(text):
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError("it must be above 0")
        return value

    return number
