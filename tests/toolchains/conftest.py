import pytest

from toolchains.kit import User


@pytest.fixture
def user(tmp_path, home, workspace):
    return User(tmp_path / "user", home, workspace)
