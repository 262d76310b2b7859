"""What a sandbox from an image shows, and what real package managers do in one."""

import functools
import hashlib
import http.server
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

import oxios
from no_namespaces import NO_USERNS
from roots import entry, tar_of


def test_each_sandbox_changes_its_own_copy_and_sees_nothing_of_the_host(
    admin, small, workspace, sh
):
    (workspace / "note").write_text("granted")
    first, second = (admin.sandboxes.create(image=small, root=True).id for _ in range(2))
    assert sh(admin, "cat /etc/os-release note", sandbox_id=first) == "ID=small\ngranted"
    sh(
        admin,
        "rm /etc/os-release; echo 1 > /new; echo 1 > /tmp/new; echo 1 > ~/new",
        sandbox_id=first,
    )
    line = "cat /etc/os-release; ls /new /tmp/new /root/new /usr/share /usr/bin/python3; true"
    for elsewhere in ({"sandbox_id": second}, {"image": small}):
        assert sh(admin, line, **elsewhere) == "ID=small"
    assert sh(admin, "cat /new /tmp/new /root/new", sandbox_id=first).split() == ["1"] * 3


def test_a_sandbox_has_its_variables_folder_and_labels(mint, small, sh):
    kernel = mint("readonly", images=[small], exec=["shell"]).narrow(read=[])
    box = kernel.sandboxes.create(image=small, env={"A": "1"}, cwd="/usr", labels={"run": "7"}).id
    assert sh(kernel, "echo $A $PWD", sandbox_id=box) == "1 /usr"
    assert sh(kernel, "echo $A; pwd", sandbox_id=box, cwd="bin", env={"A": "2"}) == "2\n/usr/bin"
    (listed,) = kernel.sandboxes.list().sandboxes
    assert (listed.image, listed.root, dict(listed.labels)) == (small, False, {"run": "7"})
    with pytest.raises(oxios.InvalidRequest, match="when it is created"):
        kernel.exec.run(shell="true", sandbox_id=box, image=small)


def test_links_in_an_image_lead_its_set_up_nowhere(
    server, admin, small_tar, tmp_path, workspace, sh
):
    (outside := tmp_path / "outside").mkdir()
    (outside / "passwd").write_text("canary:x:9:9::/:/bin/sh\n")
    host = f"/oxios/host{outside}"
    planted = tar_of(
        *(entry(name, link=host) for name in ("sys", "oxios/home/.config", "mnt")),
        entry("etc/hosts", link=f"{host}/hosts"),
        entry("etc/group", link=f"{host}/passwd"),
        entry(f"{Path(sys.base_prefix).relative_to('/')}/lib/python3.11/shutil.py", b"1/0"),
    )
    (tar := tmp_path / "planted.tar").write_bytes(small_tar.read_bytes())
    (more := tmp_path / "more.tar").write_bytes(planted)
    subprocess.run(["tar", "-Af", tar, more], check=True)
    assert server.cli("image", "import", tar, "--name", "environments/planted").returncode == 0
    image = {"image": "environments/planted"}
    assert "canary" not in sh(admin, "cat /etc/group /etc/hosts", **image)
    with pytest.raises(oxios.OxiosError, match="/mnt/a"):
        admin.exec.run(argv=["true"], mounts=[{"source": ".", "target": "/mnt/a"}], **image)
    assert [path.name for path in outside.iterdir()] == ["passwd"]


def test_a_host_without_namespaces_refuses_them_all(server, small, workspace):
    for flags in (
        ["--image", small],
        ["--root"],
        ["--mount", ".:/a"],
        ["--volume", "environments"],
    ):
        done = server.cli("run", *flags, "--", "true", cwd=workspace, wrapper=NO_USERNS)
        assert done.returncode == 125 and "namespaces" in done.stderr, done.stderr
        assert server.cli("run", *flags, "--", "true", cwd=workspace).returncode == 0


@pytest.fixture
def repository(tmp_path):
    """A loopback server with one Debian package, which does what sudo's and cron's do."""
    files = {
        "DEBIAN/control": "Package: greeter\nVersion: 1\nArchitecture: all\n"
        "Maintainer: oxios <oxios@example.test>\nDescription: greets\n",
        "DEBIAN/postinst": "#!/bin/sh -e\nuseradd --system --create-home greeter\n"
        "chown greeter:mail /usr/bin/greet\nchmod 6755 /usr/bin/greet\n",
        "usr/bin/greet": "#!/bin/sh\necho hello\n",
    }
    for name, text in files.items():
        (path := tmp_path / "package" / name).parent.mkdir(0o755, parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o4755 if name.endswith("greet") else 0o755)
    (served := tmp_path / "served").mkdir()
    build = ["dpkg-deb", "--root-owner-group", "-b", tmp_path / "package", served]
    subprocess.run(build, check=True, capture_output=True)
    (built,) = served.iterdir()
    facts = f"Filename: {built.name}\nSize: {built.stat().st_size}\n"
    facts += f"SHA256: {hashlib.sha256(built.read_bytes()).hexdigest()}\n"
    (served / "Packages").write_text(files["DEBIAN/control"] + facts)
    with zipfile.ZipFile(served / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


def test_apt_and_pip_install_as_root_and_a_fork_has_it_all(mint, debian, repository, sh):
    kernel = mint(images=[debian], root=True, net=[repository])
    install = f"""set -e; rm -f /etc/apt/sources.list.d/*
        echo 'deb [trusted=yes] http://{repository} ./' > /etc/apt/sources.list
        apt-get update; apt-get install -y greeter
        pip install --break-system-packages --no-index --find-links http://{repository} tiny"""
    refused = kernel.exec.run(shell=install, image=debian)
    assert refused.exit_code and "--root" in [hint.flag for hint in refused.hints], refused

    made = kernel.sandboxes.create(image=debian, root=True)
    sh(kernel, install, sandbox_id=made.id)
    saved = kernel.sandboxes.snapshot(id=made.id).id
    fork = kernel.sandboxes.create(snapshot=saved, root=True).id
    assert sh(kernel, "greet; python3 -m tiny", sandbox_id=fork).split() == ["hello", "tiny"]
    facts = sh(kernel, "stat -c '%U %a' /usr/bin/greet; su greeter -c 'id -un'", sandbox_id=fork)
    who = "greeter" if made.isolation.users == "range" else "root"
    assert facts.split() == [who, "755", who]
    offline = kernel.narrow(net=[])
    line = "apt-get update --error-on=any; echo $?"
    assert sh(
        offline, line, sandbox_id=offline.sandboxes.create(snapshot=saved, root=True).id
    ).endswith("100")
