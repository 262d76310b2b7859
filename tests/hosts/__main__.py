"""In the emulated machine: runs the promise tests on each host, and then the tests in this folder.

python -m hosts [--on HOST...] [--all] [-- PYTEST ARGUMENTS]
"""

import argparse
import json
import re
import subprocess
import sys
import time

from hosts import places
from promises import PROMISES

# The other promises are about tokens and TLS, which are the same on every host.
OF_EVERY_TIER = "A3|A8|A9|A10|A11"
VOLUMES = ("--volume=/tmp", "--volume=/var/tmp", "--volume=/var/lib/oxios")
# Each has its place, the tier and the memory limit that it must give, and its promises.
HOSTS = {
    "login": (places.login, "full", "cgroup", rf"{OF_EVERY_TIER}|A13|F\d+|L\d+"),
    "unit": (places.like_the_unit, "full", "cgroup", rf"{OF_EVERY_TIER}|F\d+"),
    "docker": (
        lambda: places.documented_container(*VOLUMES),
        *("full", "watched", rf"{OF_EVERY_TIER}|F\d+"),
    ),
    "docker-default": (
        lambda: places.container(*VOLUMES, "--env=NO_USER_NAMESPACES=1"),
        *("landlock", "watched", r"A3|A13|L\d+"),
    ),
}
PYTEST = [
    *(
        "env",
        "-C",
        str(places.SOURCE),
        "LANG=C.UTF-8",
        "HYPOTHESIS_STORAGE_DIRECTORY=/tmp/examples",
    ),
    *("python", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout=900", "--tb=short"),
]
NONE_SELECTED = 5


def passes(command):
    return subprocess.run(command, stdin=subprocess.DEVNULL).returncode in (0, NONE_SELECTED)


def keeps_its_promises(host, everything, more):
    place, tier, memory, promises = HOSTS[host]
    report = json.loads(subprocess.check_output([*place(), "oxios", "doctor", "--json"]))
    if report["tier"] != tier or memory not in report["guards"]["memory"]:
        print(f"expected the {tier} tier and {memory} memory:", json.dumps(report, indent=2))
        return False
    if everything:
        promises += r"|A(1|2|4|5|6|7|12|14)|N\d+"
    tests = {
        f"tests/{t}" for p, named in PROMISES.items() if re.fullmatch(promises, p) for t in named
    }
    return passes([*place(), *PYTEST, *sorted(tests), *more])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--on", nargs="*", choices=[*HOSTS, "setups"])
    parser.add_argument("--all", action="store_true")
    parser.add_argument("more", nargs="*")
    asked = parser.parse_args()
    if not places.IN_THE_MACHINE:
        sys.exit("run this with make test-hosts")
    results = {}
    for host in asked.on or [*HOSTS, "setups"]:
        print(f"\n=== {host}", flush=True)
        start = time.monotonic()
        if host == "setups":
            passed = passes([*PYTEST, "tests/hosts", *asked.more])
        else:
            passed = keeps_its_promises(host, asked.all, asked.more)
        places.sh("rm -rf /tmp/examples")
        results[host] = passed, time.monotonic() - start
    print()
    for host, (passed, seconds) in results.items():
        print(f"{host:15} {'passed' if passed else 'FAILED'} in {seconds / 60:.1f} min")
    sys.exit(not all(passed for passed, _ in results.values()))


main()
