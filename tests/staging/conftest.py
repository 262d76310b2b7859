import tempfile
from pathlib import Path

import pytest

from oxios_sandbox.paths import Files
from oxios_sandbox.staging.disk import remove_tree
from staging.staged import view_of


@pytest.fixture
def root(tmp_path):
    yield tmp_path.resolve() / "stages"
    remove_tree(str(tmp_path.resolve() / "stages"))


@pytest.fixture
def far_root():
    """A place for stages on another file system than the project's."""
    folder = tempfile.mkdtemp(dir="/dev/shm")
    yield Path(folder)
    remove_tree(folder)


@pytest.fixture
def files(proj):
    return Files(view_of(proj))
