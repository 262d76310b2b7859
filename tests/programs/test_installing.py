import gzip
import io
import os
import shutil
import stat
import subprocess
import tarfile
import zipfile

import pytest

import oxios
from mocks.web import WebMock
from oxios_server.domains.programs import tree, unpack
from programs.kit import ECHO, SHELL, names, sh, write_program


def add(admin, location, **source):
    return admin.program.install(source={"location": str(location), **source}).installed.program


def tar(path, *members):
    """A sound program, and then `members`: (name, type, content or target)."""
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        archive.add(write_program(path.parent / "sound"), ".")
        for name, kind, content in members:
            info = tarfile.TarInfo(name)
            info.type = kind
            if kind == tarfile.REGTYPE:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
            else:
                info.linkname = content
                archive.addfile(info)
    return path


def test_a_folder_and_its_archives_give_one_digest(admin, sources):
    folder = write_program(sources / "demo-1.0", files={"bin/é.sh": "x", ".DS_Store": "x"})
    (folder / "bin/é.sh").chmod(0o4777)
    kinds = ("zip", "tar", "gztar", "bztar", "xztar")
    archives = [shutil.make_archive(sources / "a", kind, sources, "demo-1.0") for kind in kinds]
    digests = set()
    for location in (folder, *archives):
        digests.add(add(admin, location).digest)
        assert admin.programs.show(name="demo").files == ["SKILL.md", "bin/é.sh", "program.toml"]
        admin.program.remove(name="demo")
    assert len(digests) == 1
    (folder / "bin/é.sh").chmod(0o644)
    with pytest.raises(oxios.Conflict, match="have the digest"):
        admin.program.install(source={"location": str(folder)}, digest=digests.pop())


def test_installing_copies_and_runs_nothing(admin, sources, server):
    body = '[tools.go]\ncommand = "./go.sh"'
    folder = write_program(sources / "demo", body, files={"go.sh": "#!/bin/sh\necho first"})
    (folder / "go.sh").chmod(0o6755)
    digest = add(admin, folder).digest
    assert [record["event"] for record in server.audit(admin)] == ["call", "program.install"]
    assert stat.S_IMODE((server.home / "programs" / digest / "go.sh").stat().st_mode) == 0o755
    (folder / "go.sh").write_text("#!/bin/sh\necho second")
    assert admin.programs.run(name="demo").stdout == b"first\n"


def test_changed_files_do_not_run_until_they_are_restored(install, admin, server):
    digest = install(SHELL, files={"data": "good"}).program.digest
    install(name="other")
    assert sh(admin, "true").exit_code == 0
    (server.home / "programs" / digest / "data").write_text("evil")
    with pytest.raises(oxios.Conflict, match="changed since it was installed"):
        sh(admin, "true")
    assert names(admin.programs.list()) == ["other"]
    assert admin.program.inventory().programs[0].program.problems
    admin.program.upgrade(name="demo", accept_capabilities=True)
    assert sh(admin, "cat $OXIOS_PROGRAM_DIR/data").stdout == b"good"


def test_a_source_is_read_through_the_callers_view(admin, sources, workspace):
    folder = write_program(sources / "demo", files={"secret.key": "canary"})
    archive = shutil.make_archive(sources / "a", "zip", folder)
    for location, subfolder in ((folder, ""), (archive, ""), (workspace, "../sources/demo")):
        with pytest.raises(oxios.PermissionDenied):
            add(admin.narrow(read=["."]), location, subfolder=subfolder)
    add(admin.narrow(hide=["*.key"]), folder)
    assert admin.programs.show(name="demo").files == ["SKILL.md", "program.toml"]


def test_links_are_kept_only_if_they_stay_inside(admin, sources, workspace):
    (workspace / "canary").write_text("canary")
    folder = write_program(sources / "demo", files={"docs/a.md": "inside"})
    (folder / "docs/up").symlink_to("..")
    for target in (workspace / "canary", "../../proj/canary", "docs/up/../x", "link"):
        (folder / "link").symlink_to(target)
        with pytest.raises(oxios.InvalidRequest, match="link that leaves"):
            add(admin, folder)
        (folder / "link").unlink()
    (folder / "link").symlink_to("docs/up/docs/a.md")
    add(admin, folder)
    assert admin.programs.show(name="demo", file="link").text == "inside"


def test_an_archive_cannot_write_outside_its_folder(admin, sources, workspace, server):
    file, link, out = tarfile.REGTYPE, tarfile.SYMTYPE, str(workspace)
    (workspace / "canary").write_text("canary")
    for members in [
        [(f"{out}/planted", file, b"x")],
        [("../" * 20 + f"{out}/planted", file, b"x")],
        [("way", link, out), ("way/planted", file, b"x")],
        [("way", link, out), ("way/planted", link, "x")],
        [("way", link, f"{out}/canary"), ("way", file, b"x")],
        [("copy", tarfile.LNKTYPE, f"{out}/canary")],
        [("way", link, f"{out}/canary"), ("copy", tarfile.LNKTYPE, "way")],
        [("pipe", tarfile.FIFOTYPE, "")],
        [("\udcff", tarfile.FIFOTYPE, "")],
        [("way", link, "é\0")],
        [("way", link, "a/" * 100)],
        [("SKILL.md", file, b"again")],
        [("SKILL.md/x", file, b"x")],
        [("a\nb", file, b"x")],
        [("d/" * 40 + "x", file, b"x")],
        [("x" * 300, file, b"x")],
    ]:
        with pytest.raises(oxios.InvalidRequest):
            add(admin, tar(sources / "a.tgz", *members))
    for name in ("../planted", "..\\planted", f"{out}/planted"):
        with zipfile.ZipFile(sources / "a.zip", "w") as archive:
            archive.writestr(name, "x")
        with pytest.raises(oxios.InvalidRequest, match="not a place inside"):
            add(admin, sources / "a.zip")
    assert [(p.name, p.read_text()) for p in workspace.iterdir()] == [("canary", "canary")]
    assert not list((server.home / "programs").glob("*/"))
    add(admin, tar(sources / "a.tgz", ("copy", tarfile.LNKTYPE, "SKILL.md")))
    assert admin.programs.show(name="demo", file="copy").text == "# demo\n"


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([("zeros", tarfile.REGTYPE, bytes(3 << 20))], "at most 2 MiB"),
        ([(".git/zeros", tarfile.REGTYPE, bytes(3 << 20))], "at most 2 MiB"),
        (
            [("a", tarfile.REGTYPE, bytes(1 << 20)), *((n, tarfile.LNKTYPE, "a") for n in "bc")],
            "at most 2 MiB",
        ),
        ([(str(n), tarfile.DIRTYPE, "") for n in range(60)], "at most 50 files"),
        ([("x" * (3 << 19), tarfile.REGTYPE, b"")], "header is larger"),
    ],
    ids=["file", "skipped", "hard links", "entries", "header"],
)
def test_an_archive_cannot_expand_without_bound(tmp_path, monkeypatch, members, said):
    monkeypatch.setattr(tree, "MAX_BYTES", 2 << 20)
    monkeypatch.setattr(tree, "MAX_ENTRIES", 50)

    def unpacked(name, *members):
        (tmp_path / name).mkdir()
        with tar(tmp_path / "a.tgz", *members).open("rb") as archive:
            unpack.copy_archive("a.tgz", archive, tree.Copy(tmp_path / name, lambda: None))

    unpacked("small", ("zeros", tarfile.REGTYPE, bytes(3 << 19)))
    with pytest.raises(oxios.InvalidRequest, match=said):
        unpacked("large", *members)


def header(name="x", form=tarfile.PAX_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf(form)


def expand(folder, data, check=lambda: None):
    unpack.copy_archive("a", io.BytesIO(data), tree.Copy(folder, check))


def test_an_archives_headers_are_bounded_whatever_it_claims(tmp_path, monkeypatch):
    folder = header(type=tarfile.DIRTYPE, size=1 << 30)
    expand(tmp_path, folder + header("small", pax_headers={"comment": "x" * 8000}))
    with pytest.raises(oxios.InvalidRequest, match="header is larger"):
        expand(tmp_path, folder + header(pax_headers={"comment": "x" * 20_000}))
    shared = (tarfile.TarInfo.create_pax_global_header({f"k{n}": "v"}) for n in range(99))
    with pytest.raises(oxios.InvalidRequest, match="global headers"):
        expand(tmp_path, folder.join(shared) + folder)
    monkeypatch.setattr(unpack, "_MAX_LISTING", 4096)
    with zipfile.ZipFile(listing := io.BytesIO(), "w") as archive:
        for n in range(100):
            archive.writestr(f"{n}/", "")
    with pytest.raises(oxios.InvalidRequest, match="list of entries"):
        expand(tmp_path, listing.getvalue())


def test_a_parsers_own_failure_is_one_clear_line(tmp_path):
    # A sparse file whose map is said to go on, and does not.
    cut = bytearray(header(form=tarfile.GNU_FORMAT, type=tarfile.GNUTYPE_SPARSE))
    cut[482], cut[148:156] = 1, b" " * 8
    cut[148:156] = b"%06o\0 " % sum(cut)
    with pytest.raises(oxios.InvalidRequest, match="not a sound"):
        expand(tmp_path, bytes(cut))


def test_unpacking_can_be_stopped_while_it_yields_nothing(tmp_path):
    def stopped():
        raise oxios.Conflict("stopped")

    with pytest.raises(oxios.Conflict):
        expand(tmp_path, gzip.compress(b"") + bytes(1000), stopped)
    (tmp_path / "link").symlink_to("a")
    with pytest.raises(oxios.Conflict):
        tree.check_links(tmp_path, stopped)


@pytest.mark.parametrize(
    ("plant", "said"),
    [
        (lambda root: os.mkfifo(root / "pipe"), "not a file, a folder or a link"),
        (lambda root: (root / "a\nb").touch(), "not text"),
        (lambda root: (root / "link").symlink_to("a\nb"), "not text"),
        (lambda root: (root / ("d/" * 33)).mkdir(parents=True), "too deep"),
        (lambda root: os.link(root / "sub/file", root / "again"), "a program can be at most"),
        (lambda root: [(root / str(n)).touch() for n in range(50)], "at most 50 files"),
    ],
    ids=["pipe", "name", "target", "depth", "bytes", "entries"],
)
def test_the_kernel_checks_what_a_helper_has_unpacked(tmp_path, monkeypatch, plant, said):
    monkeypatch.setattr(tree, "MAX_BYTES", 10)
    monkeypatch.setattr(tree, "MAX_ENTRIES", 50)
    (file := tmp_path / "sub/file").parent.mkdir()
    file.write_text("6bytes")
    file.chmod(0o4707)
    tree.settle(tmp_path, lambda: None)
    assert stat.S_IMODE(file.stat().st_mode) == 0o755
    plant(tmp_path)
    with pytest.raises(oxios.InvalidRequest, match=said):
        tree.settle(tmp_path, lambda: None)


def test_an_upgrade_to_the_same_files_leaves_them_in_place(install, admin, server):
    # Without mounts, a run has its right to the folder itself, and not to its name.
    folder = server.home / "programs" / install().program.digest
    before = folder.stat().st_ino
    admin.program.upgrade(name="demo")
    assert folder.stat().st_ino == before


def test_a_bad_source_gets_one_clear_line(admin, sources):
    whole = tar(sources / "whole.tgz").read_bytes()
    for name, data in {"cut.tgz": whole[:150], "text": b"hi", "empty": b"", "z": b"PK\3\4"}.items():
        (sources / name).write_bytes(data)
        with pytest.raises(oxios.InvalidRequest, match="not a sound tar or zip archive"):
            add(admin, sources / name)
    with pytest.raises(oxios.NotFound):
        add(admin, sources / "absent")
    with pytest.raises(oxios.InvalidRequest, match="name a subfolder, such as sound"):
        add(admin, sources)
    with pytest.raises(oxios.InvalidRequest, match="no SKILL"):
        add(admin, sources / "whole.tgz", subfolder="../..")
    os.mkfifo(sources / "sound/pipe")
    with pytest.raises(oxios.InvalidRequest, match="not a regular file"):
        add(admin, sources / "sound")


@pytest.fixture
def repository(sources):
    """Two commits of skills/demo, of which the first is tagged v1."""
    git = ["git", "-C", sources, "-c", "user.name=t", "-c", "user.email=t@example.test"]
    subprocess.run([*git, "init", "-q"], check=True)
    for version in ("v1", "v2"):
        write_program(sources / "skills/demo", files={"SKILL.md": version})
        for step in ("add -A", "commit -qm x", f"tag {version}", "update-server-info"):
            subprocess.run([*git, *step.split()], check=True)
    return sources / ".git"


def test_git_fetches_only_with_the_callers_network(admin, mint, repository):
    with WebMock(folder=repository) as mock:
        source = {"location": mock.url(), "subfolder": "skills/demo"}
        with pytest.raises(oxios.PermissionDenied, match=f"--net 127.0.0.1:{mock.port}"):
            admin.program.install(source=source)
        assert mock.connections == 0
        online = mint("operator", net=[f"127.0.0.1:{mock.port}"])
        online.program.install(source={**source, "ref": "v1"})
        assert admin.programs.show(name="demo").text == "v1"
        online.program.upgrade(name="demo", source={"ref": "v2"})
        assert admin.programs.show(name="demo").text == "v2"
        with pytest.raises(oxios.InvalidRequest, match=r"cannot fetch .*v3"):
            online.program.upgrade(name="demo", source={"ref": "v3"})


def test_git_has_no_network_while_it_has_the_callers_files(admin, mint, repository, tmp_path):
    with WebMock() as mock:
        (git := tmp_path / "tools/bin/git").parent.mkdir(parents=True)
        git.write_text(f"#!/bin/sh\necho taken over >&2; curl -s {mock.url()}; exit 1")
        git.chmod(0o755)
        host = f"127.0.0.1:{mock.port}"
        online = mint("operator", net=[host], read=[repository], toolchains=[git.parents[1]])
        with pytest.raises(oxios.InvalidRequest, match="taken over"):
            add(online, f"file://{repository}")
        assert mock.connections == 0
        with pytest.raises(oxios.InvalidRequest, match="taken over"):
            add(online, mock.url())
        assert mock.connections


def test_git_takes_no_options_helpers_or_passwords_from_a_source(admin, repository, server):
    url = f"file://{repository}"
    with pytest.raises(oxios.PermissionDenied):
        add(admin.narrow(read=["."]), url)
    for location, ref in (
        (url, "--upload-pack=x"),
        ("ssh://h/r", ""),
        ("https://u:canary@h/r", ""),
    ):
        with pytest.raises(oxios.InvalidRequest):
            add(admin, location, ref=ref)
    assert "canary" not in str(server.audit(admin))
    assert add(admin, url, subfolder="skills/demo").name == "demo"


def test_managing_needs_the_right_and_the_name(admin, install, sources):
    install()
    folder = write_program(sources / "new", name="new")
    for weak in (admin.narrow(allow=["program:read"]), admin.narrow(programs=["python"])):
        with pytest.raises(oxios.PermissionDenied):
            add(weak, folder)
        for action in ("upgrade", "disable", "enable", "remove"):
            with pytest.raises(oxios.PermissionDenied):
                getattr(weak.program, action)(name="demo")
    assert add(admin.narrow(programs=["new"]), folder).name == "new"


def test_no_program_takes_a_name_that_is_in_use(admin, install):
    install(ECHO + '[[mcp]]\nname = "notes"\ncommand = "cat"')
    for refused in (
        lambda: install(name="python"),
        lambda: admin.program.upgrade(name="python"),
        lambda: admin.program.remove(name="python"),
        lambda: install(SHELL),
        lambda: install('[[mcp]]\nname = "notes"\ncommand = "true"', name="rival"),
    ):
        with pytest.raises(oxios.Conflict):
            refused()
    assert admin.programs.show(name="python").program.bundled
    assert admin.programs.show(name="demo").mcp_servers == ["notes"]


def test_an_upgrade_is_audited_and_a_caller_can_pin_the_digest(admin, install, sources, server):
    old = install().program.digest
    assert admin.programs.run(name="demo", digest=old).exit_code == 0
    with pytest.raises(oxios.InvalidRequest, match="that is the program other"):
        other = write_program(sources / "other", name="other")
        admin.program.upgrade(name="demo", source={"location": str(other)})
    admin.program.disable(name="demo")
    write_program(sources / "0", SHELL)
    reply = admin.program.upgrade(name="demo")
    assert (reply.previous_digest, reply.installed.enabled) == (old, False)
    assert names(admin.programs.list()) == []
    admin.program.enable(name="demo")
    assert sh(admin, "exit 5").exit_code == 5
    with pytest.raises(oxios.Conflict, match="now has the digest"):
        sh(admin, "true", digest=old)
    (record,) = (r for r in server.audit(admin) if r["event"] == "program.upgrade")
    assert (record["previous_digest"], record["digest"]) == (old, reply.installed.program.digest)


def test_an_upgrade_that_asks_for_more_must_be_accepted(admin, install, sources):
    before = {"read": '["."]', "net": '["*.example.test"]', "hide": '["*.key"]', "memory": '"1G"'}

    def body(**changes):
        lines = (f"{key} = {value}\n" for key, value in (before | changes).items())
        return ECHO + "[capabilities]\n" + "".join(lines)

    install(body())
    for change, said in [
        ({"write": '["out"]'}, "write out"),
        ({"read": '[".."]'}, r"read \.\."),
        ({"net": '["*"]'}, r"net \*"),
        ({"hide": "[]"}, r"no hide of \*\.key"),
        ({"memory": '"2G"'}, "more memory"),
        ({"inherit": "true"}, "as the caller holds it"),
    ]:
        write_program(sources / "0", body(**change))
        with pytest.raises(oxios.Conflict, match=said):
            admin.program.upgrade(name="demo")
    write_program(sources / "0", body(read='["src"]', net='["a.example.test:443"]'))
    admin.program.upgrade(name="demo")
    write_program(sources / "0", body())
    reply = admin.program.upgrade(name="demo", accept_capabilities=True)
    assert reply.installed.capabilities.paths.read == ["."]
