"""A package manager's cache can be used and written to, and the host's never changes."""

import shutil

import pytest

from oxios_server.cli.grants import first_link

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.fixture
def cache(tmp_path):
    (folder := tmp_path / "cache/pkg").mkdir(parents=True)
    (folder / "code").write_text("fetched ")
    (folder / "key").write_text("canary")
    return folder.parent


@pytest.fixture
def cached(server, workspace, cache):
    def mint(**terms):
        link = first_link("worker", {"workspace": workspace, "toolchains": [cache], **terms})
        link.origin.caches[".cache/tool"] = str(cache)
        return server.owner.with_token(server.owner.tokens.mint(grant=link).token)

    return mint


def test_writes_to_a_cache_reach_neither_the_host_nor_the_next_sandbox(cached, cache):
    line = f"cd ~/.cache/tool; cat pkg/code; echo poison > pkg/code; cat {cache}/pkg/code"
    handle = cached()
    for _ in range(4):
        assert handle.exec.run(shell=line).stdout == b"fetched poison\n"
    assert (cache / "pkg/code").read_text() == "fetched "


def test_a_mask_in_a_cache_holds(cached, cache):
    line = "cat ~/.cache/tool/pkg/*"
    assert cached(hide=[f"{cache}/pkg/key"]).exec.run(shell=line).stdout == b"fetched "
    assert cached().exec.run(shell=line).stdout == b"fetched canary"


def test_a_cache_goes_with_its_toolchain(cached, cache):
    line = f"cat ~/.cache/tool/pkg/code {cache}/pkg/code"
    assert cached().narrow(toolchains=[]).exec.run(shell=line).stdout == b""


def test_commands_still_run_once_a_cache_is_cleared(cached, cache):
    handle = cached()
    shutil.rmtree(cache)
    assert handle.exec.run(shell="mkdir -p ~/.cache/tool/new").exit_code == 0
