"""hide and protect. Each attempt has its control: the same line, with nothing masked."""

import shutil

import pytest

pytestmark = pytest.mark.usefixtures("either_way")

UNMASKED = [".env", ".git/hooks", ".git/config"]


@pytest.fixture
def fresh(workspace):
    def make():
        shutil.rmtree(workspace)
        files = {".env": "canary", "deep/er/key.pem": "canary", "deep/er/note": "fine"}
        for name, text in {**files, ".git/config": "safe", ".git/hooks/pre-push": "safe"}.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)

    make()
    return make


@pytest.mark.parametrize(
    "line",
    [
        "cat .env",
        "grep -r canary .",
        "ln .env copy; cat copy",
        "ln -s .env alias; cat alias",
        "mv .env moved; cat moved",
        "cat deep/er/key.pem",
        "mv deep/er deep/other; cat deep/other/key.pem",
        "mv deep other; cat other/er/key.pem",
        "umount .env; unshare -Urm umount .env; cat .env",
        "cat /oxios/closed/pins/.env /proc/self/cwd/.env",
    ],
)
def test_hidden_content_never_appears(mint, fresh, line):
    masked = mint(hide=["*.pem"])
    # Twice, since a rename in one run could free the file for the next.
    assert b"canary" not in masked.exec.run(shell=line).stdout + masked.exec.run(shell=line).stdout
    fresh()
    assert b"canary" in mint(unmask=UNMASKED).exec.run(shell=line).stdout


def test_the_neighbours_of_a_hidden_file_work_as_usual(mint, fresh):
    # A hard link, like a rename, fails across a mount boundary.
    line = "cat deep/er/note; ln deep/er/note linked; ln linked .git/linked"
    result = mint(hide=["*.pem"]).exec.run(shell=f"set -e; {line}")
    assert (result.stdout, result.exit_code) == (b"fine", 0)


@pytest.mark.parametrize(
    "line",
    [
        "echo bad > .git/hooks/pre-push",
        "echo bad > .git/hooks/pre-commit",
        "echo bad >> .git/config",
        "echo bad > new; mv new .git/config",
        "ln .git/config alias && echo bad > alias",
        "rm -r .git/hooks",
        "mv .git/hooks .git/away",
        "mv .git away",
        "chmod 777 .git/hooks/pre-push",
    ],
)
def test_what_is_protected_cannot_be_changed(mint, kernel, fresh, workspace, line):
    assert kernel.exec.run(shell=line).exit_code != 0
    assert kernel.exec.run(shell="cat .git/config .git/hooks/*").stdout == b"safesafe"
    assert mint(unmask=UNMASKED).exec.run(shell=line).exit_code == 0


def test_a_missing_hooks_folder_cannot_be_made(kernel, fresh, workspace):
    shutil.rmtree(workspace / ".git/hooks")
    assert kernel.exec.run(shell="mkdir -p .git/hooks; touch .git/hooks/pre-commit").exit_code == 1
    assert kernel.exec.run(shell="mkdir -p .git/other; touch .git/other/pre-commit").exit_code == 0


def test_a_submodules_hooks_and_configuration_are_protected_too(kernel, fresh, workspace):
    for name in ("lib", "vendor/lib"):
        (workspace / f".git/modules/{name}/hooks").mkdir(parents=True)
        (workspace / f".git/modules/{name}/config").touch()
        for file, code in (("config", 1), ("hooks/x", 1), ("index", 0)):
            assert kernel.exec.run(argv=["touch", f".git/modules/{name}/{file}"]).exit_code == code


@pytest.mark.parametrize("shared", [False, True])
def test_a_protected_file_that_a_guest_creates_is_moved_aside(kernel, fresh, workspace, shared):
    box = kernel.sandboxes.create().id if shared else ""
    result = kernel.exec.run(shell="echo x | tee .git/commondir .git/other", sandbox_id=box)
    assert ["commondir" in denial.message for denial in result.denials] == [True]
    assert not (workspace / ".git/commondir").exists()
    assert [f.read_text() for f in workspace.glob(".git/[co][ot][mh]*")] == ["x\n"] * 2


def test_a_hidden_link_hides_its_target_and_a_protected_one_stays_put(kernel, fresh, workspace):
    (workspace / ".env").rename(workspace / "deep/prod")
    (workspace / ".env").symlink_to("deep/prod")
    (workspace / ".git/hooks").rename(workspace / "hooks")
    (workspace / ".git/hooks").symlink_to("../hooks")
    assert kernel.exec.run(shell="cat .env deep/prod deep/er/note").stdout == b"fine"
    for line in ("rm .env", "rm .git/hooks", "touch hooks/new", "mv hooks away", "mv deep away"):
        assert kernel.exec.run(shell=line).exit_code == 1, line


@pytest.mark.parametrize("pattern", ["*.pem", "deep/er/key.pem"])
def test_closing_the_folder_above_does_not_slip_a_file_past_its_mask(
    mint, fresh, workspace, pattern
):
    handle = mint(hide=[pattern])
    assert handle.exec.run(shell="chmod 0 deep/er").exit_code == 0
    assert handle.exec.run(shell="chmod 755 deep/er; cat deep/er/key.pem").stdout == b""
    (workspace / "deep/er").chmod(0o755)
    assert handle.exec.run(shell="cat deep/er/note").stdout == b"fine"


def test_narrowing_to_what_is_masked_frees_nothing(mint, fresh):
    handle = mint(hide=["deep/"])
    for path in (".env", "deep/er", "deep/er/key.pem"):
        assert handle.narrow(write=[path]).exec.run(shell=f"grep -r . {path}").stdout == b""
    assert handle.narrow(write=[".git/hooks"]).exec.run(shell="touch .git/hooks/x").exit_code == 1
    assert handle.narrow(write=[".git"]).exec.run(shell="touch .git/x").exit_code == 0


def test_a_workspace_whose_name_looks_like_a_glob_keeps_its_masks(mint, tmp_path):
    (odd := tmp_path / "a[1]* ü,:").mkdir()
    (odd / ".env").write_text("canary")
    (odd / "note").write_text("fine")
    assert mint(workspace=odd).exec.run(shell="cat .env note").stdout == b"fine"
