import pytest

from repos import sh


@pytest.fixture
def clone(mint, workspace, tmp_path):
    """The workspace is a clone of ../up, which has the submodule `lib`, and that one has `in`."""
    sh(
        tmp_path,
        "mkdir remotes; cd remotes; new in; new lib; new up;"
        "(cd lib; git submodule add -q ../in in; git commit -qm in);"
        "(cd up; git submodule add -q ../lib x/lib; git commit -qm lib);"
        "git clone -q --bare up up.git; git clone -q up.git ../proj",
    )
    return mint(write=[tmp_path / "remotes"])
