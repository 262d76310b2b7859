"""Fails if proto/, as it is on disk, would break a client of an earlier main.

Nothing in a clone says which commit was main before the last push: origin/main is HEAD itself, and
HEAD~1 hides a break behind any later commit. But every earlier main is an ancestor of HEAD. So the
protos are compared with those of the last release and with each version committed since, and the
answer is the same before a push as after it.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUF = Path(sys.executable).with_name("buf")
# Move this on at each release, and empty WITHDRAWN.
RELEASE = "237ea4e29bf458576441933267a7e1385eccb15c"
WITHDRAWN = "proto/withdrawn.txt"
# buf's exit code when it ran and has something to report.
FINDINGS = 100


def git(*arguments, check=True):
    done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
    if check and done.returncode:
        sys.exit(f"buf breaking: git {arguments[0]} failed: {done.stderr.strip()}")
    return done.stdout.split() if done.returncode == 0 else None


def versions():
    """One commit for each version of proto/ that must keep working, oldest first."""
    if git("merge-base", "--is-ancestor", RELEASE, "HEAD", check=False) is None:
        print(
            f"buf breaking: INCOMPLETE: the release {RELEASE[:7]} is not in this history;"
            " in a shallow clone, run: git fetch --unshallow"
        )
        commits, span = [], "HEAD"
    else:
        commits, span = [RELEASE], f"{RELEASE}..HEAD"
    # Without --full-history, a merge would hide the side whose protos it dropped.
    commits += git("rev-list", "--reverse", "--topo-order", "--full-history", span, "--", "proto")
    trees = {}
    for commit in commits:
        if tree := git("rev-parse", f"{commit}:proto", check=False):
            trees.setdefault(tree[0], commit)
    return list(trees.values())


def breaks(commit):
    """buf's message for each break of that commit's protos, with where it is now."""
    with tempfile.TemporaryDirectory() as folder:
        git("archive", f"--output={folder}/old.tar", commit, "buf.yaml", "proto")
        done = subprocess.run(
            [BUF, "breaking", "--against", f"{folder}/old.tar", "--error-format", "json"],
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
    if done.returncode not in (0, FINDINGS) or (done.returncode and not done.stdout):
        sys.exit(f"buf breaking failed against {commit[:7]}: {done.stderr.strip()}")
    found = map(json.loads, done.stdout.splitlines())
    return {f["message"]: f"{f.get('path', 'proto')}:{f.get('start_line', 1)}" for f in found}


def main():
    if not (ROOT / ".git").exists() or not git("rev-parse", "--verify", "HEAD", check=False):
        print("buf breaking: NOT CHECKED: git can read no history here to compare with")
        return
    commits = versions()
    withdrawn = (ROOT / WITHDRAWN).read_text().splitlines()
    failures = {}
    with ThreadPoolExecutor(4) as pool:
        for commit, found in zip(commits, pool.map(breaks, commits), strict=True):
            for message, place in found.items():
                if commit == RELEASE or message not in withdrawn:
                    failures.setdefault(message, (place, commit))
    for message, (place, commit) in failures.items():
        whose = "the release" if commit == RELEASE else "commit"
        print(f"{place}: breaks clients of {whose} {commit[:7]}:\n  {message}", file=sys.stderr)
    if any(commit != RELEASE for _, commit in failures.values()):
        print(f"If nobody can have used it yet, add the message to {WITHDRAWN}.", file=sys.stderr)
    if failures:
        sys.exit(1)
    print(f"buf breaking: compatible with {len(commits)} committed version(s) of proto/")


if __name__ == "__main__":
    main()
