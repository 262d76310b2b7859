import subprocess
from pathlib import Path

import pytest

import guests


@pytest.fixture(scope="session")
def probes(tmp_path_factory):
    """A folder with one program, as `probe` and as `probe.wasm`."""
    folder = tmp_path_factory.mktemp("probes")
    guests.build_c("probe", folder)
    source = Path(guests.__file__).with_name("probe.c")
    subprocess.run(["cc", "-o", folder / "probe", source], check=True)
    return folder
