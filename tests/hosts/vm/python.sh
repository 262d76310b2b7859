#!/bin/bash
# Makes a disk for /opt/oxios, with the packages of VENV. oxios itself is imported from /usr/src/oxios.
#
#   python.sh FOLDER VENV
set -euo pipefail

vm=${1:?usage: python.sh FOLDER VENV}
packages=lib/python3.11/site-packages
opt=$vm/root/opt/oxios
if [ ! -d "$2/$packages" ]; then
  echo "the machine has Debian 12's Python 3.11, and $2 is for another" >&2
  exit 1
fi

find "$opt" -mindepth 1 -delete
chroot "$vm/root" python3 -m venv --copies --without-pip /opt/oxios
cp -a "$2/$packages/." "$opt/$packages"
sed -i "s|'$PWD/|'/usr/src/oxios/|" "$opt/$packages/_editable_impl_oxios.py"
printf '%s\n' '#!/opt/oxios/bin/python' 'from oxios_server.cli import main' 'raise SystemExit(main())' \
  >"$opt/bin/oxios"
chmod +x "$opt/bin/oxios"
# Some packages ship files that do not compile.
chroot "$vm/root" python3 -m compileall -qq /opt/oxios || true
# Fills pytest's own cache of its plugins.
chroot "$vm/root" env -u PYTHONDONTWRITEBYTECODE /opt/oxios/bin/python -m pytest -s --help >/dev/null

rm -f "$vm/python.img"
mke2fs -q -t ext4 -d "$opt" "$vm/python.img" 4G >/dev/null
