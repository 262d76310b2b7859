"""A pytest plugin for a slow machine: fewer cases, and each failure shown as it happens."""

import re

import pytest

import harness

# Starting `oxios` alone can take that long here.
harness.PATIENCE = 15


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="only each test's first and last case")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    # These pretend to be on another Linux, which is not what the machine is for.
    items[:] = [item for item in items if not re.search(r"\bABI \d", item.name)]
    if config.getoption("sample"):
        cases = {}
        for item in items:
            cases.setdefault((item.path, item.originalname), []).append(item)
        ends = {item for each in cases.values() for item in (each[0], each[-1])}
        items[:] = [item for item in items if item in ends]


def pytest_runtest_logreport(report):
    if report.failed:
        print(
            f"\nFAILED {report.nodeid}\n{report.longreprtext[-3000:]}\n{report.capstderr[-2000:]}"
        )
