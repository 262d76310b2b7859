"""Which tests need which of the host's programs, so that a bare machine skips them."""

import glob
import inspect
import os
import re
import shutil

from roots import PREBUILT

# A test needs each program that its own source or parameters name, and those listed for its id.
INDIRECT = {
    "chromium": r"web/test_browser|its_chromium|own_server.*the_browser",
    "rg": r"files/test_grep|ripgrep",
    "cc": r"model/test_(enforcers|races)|\[compiling\]",
    "node": r"\[node|node\]|gateway/test_real_servers",
    "git": r"staging/test_changes|cli/test_surroundings.*git|toolchains/test_projects|tests/git/",
    "curl": r"test_team|egress/|exec/test_(network|rules)|starts_a_server",
    "npm": r"a_days_work|test_real_agents|toolchains/.*npm\]",
    "go": r"(toolchains/|ends_tls).*\[go\]",
    "wget": r"\[wget\]",
    "java": r"ends_tls\[java\]",
    "musl-gcc": r"static_musl",
    "ip": r"addresses_of_each_kind|how_connections_are_caught",
    "bwrap": r"without_namespaces|no_namespaces_refuses_to_keep|landlocked|the_comparison",
    "ps": r"looking around",
    "git-lfs": r"(?i)lfs",
    "gpg": r"gpg",
    "man": r"a_manual_page",
    "mount": r"test_full|a_new_mount|staging/test_(changes|commit|crash)",
}
FOR_FIXTURES = {
    "debian_tar": [] if PREBUILT.exists() else ["mmdebstrap"],
    "layout": ["skopeo", "umoci"],
    "registry": ["docker-registry"],
    "sshd": ["/usr/sbin/sshd", "ssh"],
    "company": ["tinyproxy"],
}
# These are also plain words, which a test may use without needing the program.
WORDS = ("go", "ip", "java", "man", "mount", "wget")
MISSING = [name for name in INDIRECT if not shutil.which(name, path="/usr/local/bin:/usr/bin:/bin")]
# Debian keeps the server's programs off the PATH.
POSTGRES = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))


def lacking(item):
    if not POSTGRES and ("postgres" in item.fixturenames or "[postgres" in item.name):
        return ["postgresql"]
    for fixture, programs in FOR_FIXTURES.items():
        absent = [name for name in programs if not shutil.which(name)]
        if absent and fixture in item.fixturenames:
            return absent
    if "time zones" in item.name and not os.path.isdir("/usr/share/zoneinfo/Asia"):
        return ["tzdata"]
    if not MISSING:
        return []
    text = inspect.getsource(item.function) + item.name
    return [
        name
        for name in MISSING
        if re.search(INDIRECT[name], item.nodeid)
        or (name not in WORDS and re.search(rf"(?<![\w./]){name}\b(?!/)", text))
    ]
