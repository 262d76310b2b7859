#!/bin/bash
# Runs a command as root in an emulated Debian 12, in a copy of this clone, and exits with its status.
#
#   run.sh COMMAND...
#
# The machine has no network, and forgets all that it writes. Its disks are kept in VM_DIR, and each is
# built again when what it is made from changes. Other settings: VENV, VM_TIMEOUT, and
# VM_APPEND for more of Linux's arguments.
set -euo pipefail

cd "$(dirname "$0")/../../.."
here=tests/hosts/vm
vm=${VM_DIR:-$HOME/.cache/oxios-hosts}
if [ "$(id -u)" != 0 ] || ! hash mmdebstrap mke2fs qemu-system-x86_64; then
  echo "This needs root on Debian 12 for x86-64, and:" >&2
  echo "  apt-get install --no-install-recommends mmdebstrap e2fsprogs qemu-system-x86" >&2
  exit 1
fi
umask 022
mkdir -p "$vm"
vm=$(realpath "$vm")
run=$(mktemp -d "$vm/run.XXXXXX")
trap 'rm -rf "$run"' EXIT

# build DISK FILE...: runs the disk's script, unless it and the files are as they were last time.
build() {
  local sum
  sum=$(cat "$here/$1.sh" "${@:2}" | sha256sum)
  if [ "$sum" != "$(cat "$vm/$1.sum" 2>/dev/null)" ]; then
    echo "Building $vm/$1.img" >&2
    rm -f "$vm/$1.sum"
    "$here/$1.sh" "$vm" "${VENV:-.venv}"
    echo "$sum" >"$vm/$1.sum"
  fi
}

source_disk() {
  local source=$vm/root/usr/src/oxios
  find "$source" -mindepth 1 -delete
  git ls-files -z --cached --others --exclude-standard |
    tar --null --files-from - --ignore-failed-read -c | tar -x --no-same-owner -C "$source"
  chmod -R a+rX "$source"
  # Compiled here, the tests by pytest, since that is very slow under emulation.
  chroot "$vm/root" env -C /usr/src/oxios -u PYTHONDONTWRITEBYTECODE sh -c '
    python3 -m compileall -qq oxios oxios_server policies sandbox tests
    /opt/oxios/bin/python -m pytest -s --collect-only -p no:cacheprovider' >/dev/null || true
  printf '%q ' "$@" >"$source/command"
  mke2fs -q -t ext4 -d "$source" "$run/source.img" 256M >/dev/null
}

{
  flock 9
  build system
  build python requirements.lock "$vm/system.sum"
  source_disk "$@"
} 9>"$vm/lock"

disks=()
for disk in "$vm/system.img" "$vm/python.img" "$run/source.img"; do
  disks+=(-drive "file=$disk,format=raw,if=virtio,snapshot=on")
done
arguments=(
  root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off nowatchdog
  systemd.unit=job.service systemd.default_timeout_start_sec=900
)
# Westmere has no AVX, which is slow to emulate. job.sh writes to the second and third serial ports.
TMPDIR=$run timeout --foreground "${VM_TIMEOUT:-7200}" qemu-system-x86_64 \
  -accel tcg,tb-size=1024 -cpu Westmere -m 4G \
  -nodefaults -nic none -display none -no-reboot -device virtio-rng-pci \
  -kernel "$vm/vmlinuz" -initrd "$vm/initrd.img" "${disks[@]}" \
  -append "${arguments[*]} ${VM_APPEND:-}" \
  -serial "file:$run/console" -serial stdio -serial "file:$run/status" </dev/null || true

if [ ! -s "$run/status" ]; then
  echo "The command did not finish. The console ended with:" >&2
  tail -n 30 "$run/console" >&2
  exit 125
fi
exit "$(tr -dc 0-9 <"$run/status")"
