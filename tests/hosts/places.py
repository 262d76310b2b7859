"""Where oxios is run in the emulated machine. Each place gives words to put before a command."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from oxios_sandbox.userns import DOCKER_FLAGS

SOURCE = Path(__file__).parents[2]
# What is here changes the machine, so it runs only in the one that vm/run.sh boots.
IN_THE_MACHINE = "systemd.unit=job.service" in Path("/proc/cmdline").read_text().split()
_RUN = ["systemd-run", "--quiet", "--wait", "--pipe", "--collect"]
PATH = "/opt/oxios/bin:/usr/local/bin:/usr/bin:/bin"


def sh(line):
    assert IN_THE_MACHINE
    return subprocess.run(line, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout


def login(user="alice"):
    """A session from pam_systemd, as login and sshd open one."""
    return [*_RUN, f"--uid={user}", "--property=PAMName=login", "env", f"PATH={PATH}"]


def service(name, *properties, user="alice"):
    settings = [f"--property={each}" for each in ("OOMPolicy=continue", *properties)]
    return [*_RUN, f"--unit={name}", f"--uid={user}", f"--setenv=PATH={PATH}", *settings]


def like_the_unit():
    """A service with every setting of deploy/oxios.service, but for how it starts and restarts."""
    section = (SOURCE / "deploy/oxios.service").read_text().split("[Service]")[1].split("\n[")[0]
    settings = re.findall(r"^(?!Type=|ExecStart=|Restart|User=)\w+=.*", section, re.MULTILINE)
    return service("like-oxios", *settings, user="oxios")


@cache
def _image():
    """As deploy/Dockerfile lays one out. /usr and /opt/oxios are mounted, as copying is slow."""
    sh("""
        mkdir /run/image && cd /run/image && cp -a /etc /bin /sbin /lib /lib64 .
        install -d -m 1777 tmp var/tmp
        install -d -o 10001 -g 10001 var/lib/oxios srv/work
        sed -i /^oxios:/d etc/passwd etc/group
        echo oxios:x:10001:10001::/var/lib/oxios:/bin/sh >> etc/passwd
        echo oxios:x:10001: >> etc/group
        tar -c . | docker import - oxios && rm -r /run/image
    """)
    return "oxios"


def container(*flags):
    settings = ["--env=OXIOS_HOME=/var/lib/oxios/home", f"--env=PATH={PATH}", "--user=10001:10001"]
    volumes = ["--volume=/usr:/usr:ro", "--volume=/opt/oxios:/opt/oxios:ro"]
    common = ["--rm", "--interactive", "--network=none", "--workdir=/srv/work"]
    return ["docker", "run", *common, *settings, *volumes, *flags, _image(), "tini", "--"]


def documented_container(*flags):
    os.chdir(SOURCE)
    return container("--memory=3g", "--cap-drop=ALL", *DOCKER_FLAGS.split(), *flags)
