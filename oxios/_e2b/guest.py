"""What makes a sandbox look like one of E2B's. Callers' words reach these only as arguments."""

from __future__ import annotations

from collections.abc import Sequence

USER = "user"
HOME = f"/home/{USER}"
# Without an image only scratch space can be written, and no snapshot or listing has this part.
SHIMS = "/dev/shm/.oxios"
INSTALLS = {"NPM_CONFIG_PREFIX": f"{HOME}/.local", "PYTHONPATH": f"{SHIMS}/site:{SHIMS}/lib"}
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Says its pid, which the command then has. $0 says whether it has any input.
_START = (
    'echo $$; export OXIOS_PATH="$PATH"; [ "$0" = stdin ] || exec </dev/null; '
    '[ "$1" != /bin/bash ] || [ -x "$1" ] || { shift; set -- /bin/sh "$@"; }; exec "$@"'
)
_PREFIX = ["/bin/sh", "-c", _START]

_PREPARE = """
bin=$1
mkdir -p "$bin" && rm -f "$bin/sudo" && printf %s "$2" >"$bin/sudo" && chmod 755 "$bin/sudo"
command -v python || { found=$(command -v python3) && ln -s "$found" "$bin/python"; }
# A venv of the host's is read-only, and its Python does not look in the home.
venv=$(command -v python3) && venv=${venv%/bin/python3}
if [ "$bin" != /usr/local/bin ] && [ -f "$venv/pyvenv.cfg" ] && cd "$venv/lib"; then
  for version in python3*; do ln -s "/home/user/.local/lib/$version/site-packages" "$bin/site"; done
  [ ! -x "$venv/bin/pip" ] || { printf %s "$3" >"$bin/pip" && chmod 755 "$bin/pip"; }
  [ ! -x "$bin/pip" ] || ln -s pip "$bin/pip3"
fi
# An image's /etc/profile sets a PATH of its own.
[ ! -f /etc/profile ] || { mkdir -p /etc/profile.d && cd /etc/profile.d && rm -f 00-oxios.sh &&
  echo 'PATH=${OXIOS_PATH:-$PATH}' >00-oxios.sh; }
"""

_PIP = """#!/bin/sh
PIP_PREFIX=${PIP_PREFIX:-/home/user/.local} exec python3 -m pip "$@"
"""

_NO_SUDO = """#!/bin/sh
echo "sudo: this sandbox's API key does not hold root; mint one with --root" >&2
exit 1
"""

# No sandbox honours set-user-ID. The user has root's powers already, and this only changes ids.
_SUDO = """#!/bin/sh
user=root shell=
while [ $# -gt 0 ]; do
  case $1 in
    -u | --user) user=$2; shift ;;
    --user=*) user=${1#*=} ;;
    -v) exit ;;
    --) shift; break ;;
    --preserve-env* | --non-interactive) ;;
    -*[!EHSknis]*) echo "sudo: oxios does not support the option $1" >&2; exit 1 ;;
    -*[is]*) shell=$(command -v bash || echo sh) ;;
    -*) ;;
    *) break ;;
  esac
  shift
done
[ $# -gt 0 ] || set -- "${shell:?sudo needs a command}"
uid=$(id -u -- "$user") && gid=$(id -g -- "$user") || exit
while IFS=: read -r name _ _ _ _ home _; do [ "$name" != "$user" ] || HOME=$home; done </etc/passwd
export SUDO_USER="$USER" USER="$user" LOGNAME="$user" PATH="$PATH:/usr/sbin:/sbin:/usr/bin"
[ "$uid" != "$(id -u)" ] || exec env "$@"
command -v setpriv >/dev/null || { echo "sudo: the image lacks util-linux's setpriv" >&2; exit 1; }
exec setpriv --reuid "$uid" --regid "$gid" --init-groups env "$@"
"""


def preparation(*, image: bool, root: bool) -> list[str]:
    folder = "/usr/local/bin" if image else SHIMS
    return ["/bin/sh", "-c", _PREPARE, "prepare", folder, _SUDO if root else _NO_SUDO, _PIP]


def wrapped(argv: Sequence[str], *, stdin: bool) -> list[str]:
    return [*_PREFIX, "stdin" if stdin else "sh", *argv]


def unwrapped(argv: Sequence[str]) -> Sequence[str]:
    """Empty for a process that is not one of E2B's commands."""
    return argv[len(_PREFIX) + 1 :] if argv[: len(_PREFIX)] == _PREFIX else ()
