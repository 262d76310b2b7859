"""Tars of root file systems to import as images. conftest.py makes them fixtures."""

import fcntl
import glob
import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

# The emulated machine has no network, and is given one.
PREBUILT = Path("/usr/share/oxios-test-debian.tar")
_PROGRAMS = """sh cat chmod chown cp dd echo env false head id ln ls mkdir mkfifo mv pwd readlink rm
rmdir sleep stat touch true truncate wc"""
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n"
    "nobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nuser:x:1000:\nnogroup:x:65534:\n",
    "etc/os-release": "ID=small\n",
}


def entry(name, data=b"", *, kind=None, link="", mode=None, owner=0, **more):
    """For `tar_of`. A name that ends with a slash is a folder's."""
    info = tarfile.TarInfo(name)
    plain = tarfile.SYMTYPE if link else tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
    info.type, info.linkname, info.size = kind or plain, link, len(data)
    info.mode = mode if mode is not None else 0o755 if info.isdir() else 0o644
    info.uid = info.gid = owner
    for key, value in more.items():
        setattr(info, key, value)
    return info, data


def tar_of(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.fixture(scope="session")
def small_tar(tmp_path_factory):
    """The host's sh and some of coreutils. /home/user is user 1000's, and /bin is a link."""
    programs = {name: shutil.which(name, path="/usr/bin:/bin") for name in _PROGRAMS.split()}
    needed = subprocess.check_output(["ldd", *programs.values()], text=True)
    files = {f"usr/bin/{name}": path for name, path in programs.items()}
    files |= {path[1:]: path for path in re.findall(r"(/\S+) \(0x", needed)}
    path = tmp_path_factory.mktemp("roots") / "small.tar"
    path.write_bytes(
        tar_of(
            *map(entry, ("dev/", "etc/", "home/", "opt/", "proc/", "usr/", "usr/bin/", "var/")),
            entry("root/", mode=0o700),
            entry("tmp/", mode=0o1777),
            entry("home/user/", owner=1000),
            entry("bin", link="usr/bin"),
            *(entry(name, text.encode()) for name, text in _FILES.items()),
            *(entry(name, Path(real).read_bytes(), mode=0o755) for name, real in files.items()),
        )
    )
    return path


@pytest.fixture(scope="session")
def debian_tar():
    """A minimal Debian with apt and pip, from this machine's own apt sources. It is built once."""
    return debian()


def debian():
    if PREBUILT.exists():
        return PREBUILT
    suite = re.search(r"^VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text(), re.M)[1]
    patterns = ("sources.list", "sources.list.d/debian.sources")
    sources = [path for pattern in patterns for path in glob.glob(f"/etc/apt/{pattern}")]
    key = hashlib.sha256(b"".join(Path(path).read_bytes() for path in sources)).hexdigest()[:12]
    # Root's will do for anyone. Another user's will not, since tests run what is in it.
    for user in (0, os.geteuid()):
        folder = Path(f"/var/tmp/oxios-test-roots-{user}")
        path = folder / f"{suite}-pip-{key}.tar"
        if path.exists() and folder.lstat().st_uid == user:
            return path
    folder.mkdir(0o755, exist_ok=True)
    assert folder.lstat().st_uid == os.geteuid(), f"{folder} is another user's"
    with open(folder / "lock", "w") as lock, tempfile.TemporaryDirectory(dir=folder) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            settings = subprocess.check_output(["apt-config", "dump", "Acquire"], text=True)
            options = re.findall(r"^Acquire::(?:Check-|https?::)\S+ .*;$", settings, re.M)
            made = Path(scratch, "root.tar")
            command = ["mmdebstrap", "--quiet", "--variant=apt", "--include=python3-pip"]
            command += [suite, made, *sources]
            subprocess.run([*command, *(f"--aptopt={each}" for each in options)], check=True)
            made.chmod(0o644)
            made.rename(path)
    return path


if __name__ == "__main__":
    print(debian())
