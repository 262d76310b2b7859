#!/bin/bash
# Installs Debian 12 in FOLDER/root, from the sources that this machine's apt uses, and makes a disk of it.
#
#   system.sh FOLDER VENV
set -euo pipefail

vm=${1:?usage: system.sh FOLDER}
root=$vm/root
packages=(
  linux-image-amd64 systemd-sysv udev dbus-user-session libpam-systemd login procps apparmor docker.io
  tini ca-certificates curl git libseccomp2 python3 ripgrep bubblewrap gcc libc6-dev
  uidmap nodejs default-jre-headless e2fsprogs
)

rm -rf --one-file-system "$root" "$vm/system.img"
# shellcheck disable=SC2016  # apt expands these fields
apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Origin: Debian' 'Identifier: Packages' |
  sort -u |
  mmdebstrap --quiet --variant=apt --include="${packages[*]}" --dpkgopt=force-unsafe-io \
    --aptopt="$(apt-config dump --no-empty Acquire | grep -E 'Proxy|Check-')" bookworm "$root" -

cp "$("${2:-.venv}/bin/python" tests/roots.py)" "$root/usr/share/oxios-test-debian.tar"
# Compiling is very slow under emulation.
chroot "$root" python3 -m compileall -qq /usr/lib/python3.11
echo vm >"$root/etc/hostname"
echo '127.0.0.1 localhost vm' >"$root/etc/hosts"
: >"$root/etc/resolv.conf"
chroot "$root" useradd --create-home --shell /bin/bash alice
chroot "$root" useradd --system --home-dir /var/lib/oxios --shell /usr/sbin/nologin oxios

# For the other two disks. They are not in fstab, where a slow udev would make them time out.
mkdir "$root/opt/oxios" "$root/usr/src/oxios"
cat >"$root/etc/systemd/system/job.service" <<'END'
[Unit]
Requires=multi-user.target
After=multi-user.target
FailureAction=poweroff-immediate

[Service]
User=root
OOMPolicy=continue
ExecStartPre=/bin/mount -o noatime /dev/vdb /opt/oxios
ExecStartPre=/bin/mount -o noatime /dev/vdc /usr/src/oxios
ExecStart=/bin/bash /usr/src/oxios/tests/hosts/vm/job.sh
END
# Docker starts on first use, through its socket.
systemctl --quiet --root="$root" disable docker.service containerd.service
systemctl --quiet --root="$root" mask apt-daily.timer apt-daily-upgrade.timer getty.target

cp -L "$root/vmlinuz" "$root/initrd.img" "$vm"
mke2fs -q -t ext4 -d "$root" "$vm/system.img" 8G
