"""In the emulated machine: runs the promise tests on one host, or the tests in this folder."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hosts import places
from promises import PROMISES


@dataclass
class Host:
    place: Callable[[], list[str]]
    # What it must give.
    tier: str
    memory: str
    promises: str


# The other promises are about tokens and TLS, which are the same on every host.
FULL = r"A(3|8|9|10|11|18)|F\d+|S4|V4"
# Each of these starts Python again and again, which takes half a minute here, or needs no sandbox.
ONLY_WITH_ALL = r"(cli|toolchains|files|model|remote|gateway)/|.*/test_(helper|full_disk)"
VOLUMES = ("--volume=/tmp", "--volume=/var/tmp", "--volume=/var/lib/oxios")
default_container = partial(places.container, *VOLUMES, "--env=NO_USER_NAMESPACES=1")
documented_container = partial(places.documented_container, *VOLUMES)
HOSTS = {
    "login": Host(places.login, "full", "cgroup", rf"{FULL}|A13|L\d+"),
    "unit": Host(places.like_the_unit, "full", "cgroup", FULL),
    "docker": Host(documented_container, "full", "watched", FULL),
    "docker-default": Host(default_container, "landlock", "watched", r"A3|A13|L\d+"),
}
PYTEST = [
    *(
        "env",
        "-C",
        str(places.SOURCE),
        "LANG=C.UTF-8",
        "HYPOTHESIS_STORAGE_DIRECTORY=/tmp/examples",
    ),
    *("python", "-u", "-m", "pytest", "-p", "no:cacheprovider", "-p", "hosts.emulated"),
    *("--no-header", "--timeout=900", "--tb=short"),
]


def promise_tests(host, everything):
    report = json.loads(subprocess.check_output([*host.place(), "oxios", "doctor", "--json"]))
    if report["tier"] != host.tier or host.memory not in report["guards"]["memory"]:
        sys.exit(f"expected the {host.tier} tier and {host.memory} memory, and got {report}")
    chosen = host.promises + r"|A(1|2|4|5|6|7|12|14)|N\d+" * everything
    tests = {test for name in PROMISES if re.fullmatch(chosen, name) for test in PROMISES[name]}
    tests = {test for test in tests if everything or not re.match(ONLY_WITH_ALL, test)}
    more = () if everything else ("--sample",)
    return [*host.place(), *PYTEST, *(f"tests/{test}" for test in sorted(tests)), *more]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--all", action="store_true")
    parser.add_argument("host", choices=[*HOSTS, "setups"])
    parser.add_argument("more", nargs="*", help="for pytest")
    asked = parser.parse_args()
    if not places.IN_THE_MACHINE:
        sys.exit("run this with make test-hosts")
    if asked.host == "setups":
        command = [*PYTEST, "tests/hosts"]
    else:
        command = promise_tests(HOSTS[asked.host], asked.all)
    code = subprocess.run([*command, *asked.more], stdin=subprocess.DEVNULL).returncode
    # 5: a selection has left this host no test.
    sys.exit(0 if code == 5 and asked.more else code)


main()
