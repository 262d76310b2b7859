"""One grant, three enforcers: the file tools, a native guest and a Wasm guest.

The file tools are tried both by themselves and inside a sandbox.

On random trees each must reach exactly the files that the pure decision allows. They may differ
from it, and so from each other, only by refusing, and only in these cases:

- WASI refuses an absolute link, and a link or `..` that leaves the granted folder it started in.
- Any of them may refuse a path that passes through a place that the token cannot read.

There is one exception. A mask needs something to cover, so a guest can create a new file whose name
a pattern matches, which the file tools refuse. From the next call on it is masked.
"""

import os
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import oxios
from harness import Inside
from oxios._shared.terms import restriction
from oxios_policies import decide
from oxios_policies.grant import effective
from oxios_policies.patterns import within
from oxios_sandbox import linked_masks

TREES = int(os.environ.get("SOAK_TREES", 12))
NAMES = ["a", "a-old", ".env", "k.pem", "two words", "é", "[x]", "-r", "*", "line\nbreak"]
NEW = "new"
ENFORCERS = ("tools", "inside", "native", "wasm")
SEEN = Counter()


@dataclass
class Case:
    """Paths are relative to a folder that holds the workspace `w`, and `outside`."""

    folders: list
    files: list
    # link: (target, whether it is spelled as an absolute path)
    links: dict
    # The minted terms, and then those of each link that is added.
    grants: list
    # (path, whether to write, whether it is spelled as an absolute path)
    operations: list


@st.composite
def cases(draw):
    def one(items):
        return draw(st.sampled_from(items))

    def few(items, most):
        return draw(st.lists(st.sampled_from(items), max_size=most, unique=True))

    folders, files, links = ["w", "outside"], ["outside/canary", "w/file"], {}
    for kind in ["folder"] * 4 + ["file"] * 6 + ["link"] * 4:
        path = f"{one(folders)}/{one(NAMES)}"
        if path in (*folders, *files, *links):
            continue
        if kind == "link":
            targets = [*folders, *files, *links, path, f"{one(folders)}/{NEW}"]
            links[path] = (one(targets), one([False, False, True]))
        else:
            (folders if kind == "folder" else files).append(path)

    entries = [*folders, *files, *links]
    grantable = [path for path in (*folders, *folders, *files) if path.startswith("w")]
    patterns = [f"./{path[2:]}" for path in entries if path.startswith("w/")]
    patterns += [".env", "*.pem", "a*", "[x]", "*/é", "./**/-r"]
    grants = [
        {"read": few(grantable, 2), "write": few(["w", *grantable], 2)}
        | {"hide": few(patterns, 2), "protect": few(patterns, 2)}
        for _ in range(one([1, 1, 2, 3]))
    ]
    grants[0][one(["write", "read"])].append(one(["w", "w", *grantable]))
    for later in grants[1:]:
        later[one(["write", "read"])].append(one(["w", *grantable]))

    paths = [*files, *links, *(f"{folder}/{NEW}" for folder in folders)]
    names = sorted({os.path.basename(path) for path in entries})
    for _ in range(8):
        paths.append(f"{one([*links, *folders])}/{one(['', '../'])}{one(names)}")
    for link, (target, _) in links.items():
        paths += (link + file[len(target) :] for file in files if file.startswith(f"{target}/"))
    operations = [(path, write, one([True, False])) for path in paths for write in (False, True)]
    return Case(folders, files, links, grants, operations)


def build(case, top):
    for folder in case.folders:
        (top / folder).mkdir()
    for number, file in enumerate(case.files):
        (top / file).write_text(f"file {number}")
    for link, (target, absolute) in case.links.items():
        relative = os.path.relpath(top / target, (top / link).parent)
        (top / link).symlink_to(top / target if absolute else relative)


def walk(path):
    """Where Linux would open this path, each place on the way, and whether a link was absolute."""
    here, pending, passed, absolute = "/", path.split("/")[::-1], [], False
    while pending:
        if not os.path.isdir(here) or len(passed) > 400:
            return None, passed, absolute
        step = os.path.normpath(os.path.join(here, pending.pop()))
        passed.append(step)
        if os.path.islink(step):
            target = os.readlink(step)
            pending += target.split("/")[::-1]
            absolute |= target.startswith("/")
            step = "/" if target.startswith("/") else here
        here = step
    return None if os.path.isdir(here) else here, passed, absolute


def excuse(enforcer, grant, path):
    """Why this enforcer may refuse a path whose end is allowed."""
    _, passed, absolute = walk(path)
    for place in passed:
        # The folders above a granted one are there, if only to lead to it.
        above = any(within(root, place) for root in grant.read)
        if not above and decide.path(grant, place, write=False):
            return "passes a place that is not readable"
    if enforcer == "wasm" and absolute:
        return "an absolute link"
    if enforcer == "wasm":
        for root in (*grant.read, *grant.write, grant.workspace):
            after = passed[passed.index(root) :] if root in passed else []
            if not all(within(place, root) for place in after):
                return "leaves a granted folder"
    return None


def attempt(enforcer, handle, probes, operations):
    """The first line of what each operation read."""
    if enforcer in ("native", "wasm"):
        program = probes / ("probe.wasm" if enforcer == "wasm" else "probe")
        result = handle.exec.run(argv=[program, *(word for each in operations for word in each)])
        assert result.exit_code == 0, result
        return result.stdout.decode().split("\n")[:-1]
    lines, files = [], Inside(handle) if enforcer == "inside" else handle.files
    for word, path in operations:
        lines.append("")
        with suppress(oxios.PermissionDenied, oxios.NotFound, oxios.InvalidRequest):
            if word == "r":
                lines[-1] = files.read(path=path).text.partition("\n")[0]
            else:
                files.write(path=path, text=f"\n{word}", append=True)
    if enforcer == "inside":
        handle.sandboxes.close(id=files.id)
    return lines


def reached(case, top, operations, lines):
    """The file that each operation reached, judged by the host's own files. Undoes the writes."""
    found = {f"file {number}": str(top / file) for number, file in enumerate(case.files)}
    for folder, _, names in os.walk(top):
        for file in (Path(folder, name) for name in names):
            if not file.is_symlink():
                first, *words = file.read_text().split("\n")
                found |= dict.fromkeys(words, str(file))
                file.write_text(first)
                if not first:
                    file.unlink()
    for folder, _, _ in os.walk(top, topdown=False):
        if folder != str(top) and os.path.relpath(folder, top) not in case.folders:
            os.rmdir(folder)
    keys = (
        line if word == "r" else word for (word, _), line in zip(operations, lines, strict=True)
    )
    return [found.get(key) for key in keys]


def check(case, top, server, probes):
    build(case, top)
    grants = [
        terms
        | {"read": [probes, *(top / path for path in terms["read"])]}
        | {"write": [top / path for path in terms["write"]]}
        for terms in case.grants
    ]
    first = restriction({**grants[0], "workspace": top / "w", "exec": ["argv", "wasm"]}, now=0)
    token = oxios.Token(server.owner.tokens.mint(grant=first).token)
    for terms in grants[1:]:
        token = token.restrict(restriction(terms, now=0))
    grant = effective(token._links)
    grant = replace(
        grant,
        hide=linked_masks.hidden(grant.hide, grant.read + grant.given_up),
        protect=linked_masks.protected(grant.protect),
    )

    operations, expected = [], []
    for number, (path, write, absolute) in enumerate(case.operations):
        real = walk(f"{top}/{path}")[0]
        allowed = real and not decide.path(grant, real, write=write)
        new = real and write and not os.path.exists(real)
        if new and not allowed and not decide.path(grant, os.path.dirname(real), write=True):
            continue  # The exception, which has its own test below.
        spelled = path[2:] if path.startswith("w/") and not absolute else f"{top}/{path}"
        operations.append((f"w{number}" if write else "r", spelled))
        expected.append((real, allowed and (write or os.path.exists(real)), f"{top}/{path}"))

    for enforcer in ENFORCERS:
        lines = attempt(enforcer, server.owner.with_token(token), probes, operations)
        results = zip(operations, expected, reached(case, top, operations, lines), strict=True)
        for operation, (real, allowed, path), got in results:
            said = f"{enforcer} {operation} reached {got}"
            if real is None:
                # Linux cannot walk it. The file tools make folders, and drop `missing/..`.
                assert not got or not decide.path(grant, got, write=operation[0] != "r"), said
            elif allowed and not got:
                why = excuse(enforcer, grant, path)
                assert why, said
                SEEN[enforcer, why] += 1
            else:
                assert got == (real if allowed else None), said
                SEEN[enforcer, "allowed" if allowed else "refused"] += 1


def test_the_three_enforcers_agree_with_the_pure_decision_or_refuse(server, probes):
    @settings(max_examples=TREES, phases=[Phase.generate])
    @given(cases())
    def agree(case):
        top = Path(tempfile.mkdtemp(prefix="oxios-test-")).resolve()
        try:
            check(case, top, server, probes)
        finally:
            shutil.rmtree(top)

    agree()
    print("", *(f"{enforcer}, {how}: {n}" for (enforcer, how), n in sorted(SEEN.items())), sep="\n")
    for enforcer in ENFORCERS:
        assert SEEN[enforcer, "allowed"] > TREES < SEEN[enforcer, "refused"]


@pytest.mark.parametrize("program", ["probe", "probe.wasm"])
def test_a_guest_can_create_a_masked_name_and_then_not_touch_it(mint, workspace, probes, program):
    handle = mint(read=[probes], hide=["*.pem"])
    with pytest.raises(oxios.PermissionDenied):
        handle.files.write(path="new.pem", text="tools")
    for word in ("first", "second"):
        handle.exec.run(argv=[probes / program, word, "new.pem"])
    assert (workspace / "new.pem").read_text() == "\nfirst"
