"""The kernel needs Linux. Its client must not."""

import os
import sys
from pathlib import Path

import pytest

import oxios
from clients.supplies import run


def test_the_client_works_without_what_only_linux_has(kernel):
    env = {**os.environ, "OXIOS_ADDRESS": kernel.address, "OXIOS_TOKEN": kernel.token.reveal()}
    said = run(sys.executable, "-P", Path(__file__).with_name("elsewhere.py"), env=env)
    assert said.split() == ["ran", "PERMISSION_DENIED", "False", "new"]


def test_elsewhere_an_embedded_kernel_is_refused_with_the_way_forward(monkeypatch, home):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(oxios.Unenforceable, match=r"needs Linux.*oxios\.connect"):
        oxios.local(home=home)
