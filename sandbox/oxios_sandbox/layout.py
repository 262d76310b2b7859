"""What every sandbox contains, whatever its grant."""

import glob
import os
from functools import cache

# Everything of ours sits under one folder, which no grant can cover.
PRIVATE = "/oxios"
# The hop limit that marks a connection from outside, so that it is never caught and led out again.
INBOUND_HOPS = 201
HOME = f"{PRIVATE}/home"
TMP = f"{PRIVATE}/tmp"
ASSETS = f"{PRIVATE}/assets"
# For root with one id, since apt checks that it has become another user.
APT_SETTINGS = f"{PRIVATE}/apt.conf"
EMPTY = f"{PRIVATE}/empty"
# Covered before any guest runs, since no mode would keep root out. Whoever builds or amends a
# sandbox stands in it, so the paths in it are relative.
CLOSED = f"{PRIVATE}/closed"
PINS = "pins"
# One size-capped file system in memory for /tmp, /dev/shm and the home.
SCRATCH = "scratch"
# Where a volume is shown.
VOLUME = "/workspace"
# Where the host's files are while the sandbox is being built.
HOST = f"{PRIVATE}/host"
# In a sandbox with hosts: where names are looked up, and the /16 whose addresses stand in for them.
RESOLVER = "127.0.0.53"
STAND_INS = "127.77.0.0"

# The memory that a sandbox is given for its init, on top of the guest's.
INIT_BYTES = 8 << 20
# The same for a Wasm worker and the guest's code.
WORKER_BYTES = 64 << 20
# The asset that is a Wasm guest's compiled code.
CODE = "code"
# What each sandbox has of its own, whatever its image holds there.
OWN = ("/proc", "/dev", "/sys", PRIVATE)
USER = "oxios"
# The name of a process that runs a file tool.
FILE_WORKER = b"oxios-files"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"),
    "/sys/devices/system/cpu",
)
# /etc and /var hold credentials, so they are shown by name. A * matches within one name.
ETC = (
    *("alternatives", "ld.so.cache", "localtime", "timezone", "os-release", "debian_version"),
    *("mime.types", "protocols", "services", "terminfo", "inputrc", "fonts", "magic"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs"),
    *("pki/tls/cert.pem", "pki/tls/openssl.cnf", "ca-certificates", "crypto-policies"),
    *("java*", "python3*", "maven/m2.conf", "maven/logging", "R", "chromium.d"),
    *("ld.so.conf", "ld.so.conf.d", "ld-musl-*", "*-release", "locale.alias", "shells", "gnutls"),
    *("manpath.config", "man_db.conf", "man.conf", "groff", "papersize", "dpkg/origins"),
    *("vim", "vimrc", "nanorc", "emacs", "texmf", "ghostscript", "ImageMagick-*", "libreoffice"),
    *("xml", "sgml", "dictionaries-common", "php/*/mods-available", "php/*/cli/conf.d"),
    *("mono", "dotnet", "ocamlfind.conf", "clang", "octave*"),
)
VAR = (
    *("cache/man", "cache/fontconfig", "lib/dpkg", "lib/rpm", "lib/pacman/local", "lib/gems"),
    *("lib/ghc", "lib/texmf", "lib/ghostscript", "lib/aspell", "lib/dictionaries-common"),
)
_BY_NAME = (*(f"/etc/{name}" for name in ETC), *(f"/var/{name}" for name in VAR))
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


def guest_ids() -> tuple[int, int]:
    """The user and group that a guest sees itself as.

    Never 0: a guest has no privileges, and programs that think they are root fail trying to use
    them (tar's chown) or refuse to start (PostgreSQL).
    """
    return os.geteuid() or 1000, os.getegid() or 1000


@cache
def _system_folders() -> list[str]:
    above = {os.path.dirname(path.partition("*")[0]) for path in _BY_NAME}
    return ["/", *filter(os.path.isdir, sorted(above))]


def system_version() -> list[int]:
    """Changes when one of the system's paths is added, replaced or removed."""
    try:
        return [os.stat(folder).st_mtime_ns for folder in _system_folders()]
    except OSError:
        _system_folders.cache_clear()
        return []


def system_paths() -> list[str]:
    """The parts of the host that every guest may read, as far as they exist."""
    named = (found for path in _BY_NAME for found in sorted(glob.glob(path)))
    return [path for path in dict.fromkeys([*SYSTEM, *named]) if os.path.exists(path)]
