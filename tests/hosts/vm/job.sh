#!/bin/bash
# In the machine: runs the command that run.sh left, and powers off.
cd /usr/src/oxios || exit
export PATH=/opt/oxios/bin:$PATH LANG=C.UTF-8
stty -F /dev/ttyS1 -opost
bash ./command 2>&1 | cat >/dev/ttyS1
status=${PIPESTATUS[0]}
# Waits for the output to drain.
stty -F /dev/ttyS1 -opost
echo "$status" >/dev/ttyS2
systemctl poweroff --force --force
