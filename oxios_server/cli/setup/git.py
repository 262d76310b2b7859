"""What git needs from outside a workspace: its repository, and the user's settings."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from oxios_policies.patterns import components, within, within_any
from oxios_sandbox import layout
from oxios_sandbox.git import config, pointers
from oxios_server.cli.setup.places import Places

# A token holds 32,768 characters in all.
MAX_CHARACTERS = 8000
# Any section can hold a credential, so only those that are known are taken.
_TAKEN = re.compile(
    r"(add|advice|alias|am|apply|author|blame|branch|checkout|clean|clone|color|column|commit"
    r"|committer|core|delta|diff|difftool|feature|fetch|filter|format|fsck|gc|grep|help|i18n|index"
    r"|init|log|mailmap|merge|mergetool|notes|pack|pretty|protocol|pull|push|rebase|remote|rerere"
    r"|revert|safe|stash|status|submodule|tag|transfer|url|user|versionsort|worktree)\..+"
    r"|lfs\.(concurrenttransfers|fetch\w+|prune\w+|locksverify|skipdownloaderrors)"
)
# These name keys, helpers or places that a sandbox does not have.
_LEFT = re.compile(
    r"core\.(askpass|sshcommand|gitproxy|fsmonitor|pager|worktree)|init\.templatedir"
    r"|user\.signingkey|push\.gpgsign|log\.showsignature|merge\.verifysignatures|remote\..+\.proxy"
)
_SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")
_CREDENTIAL = re.compile(
    r"://(?!git@)[^/\s]*@|token|secret|passw|api.?key|authorization|bearer|\s(-u|--user)\s+\S+:"
    r"|(?=[\w+=-]*\d)(?=[\w+=-]*[a-z])[\w+=-]{28}",
    re.IGNORECASE,
)
# What is copied into the home, by the setting that names it.
_FILES = {
    "core.excludesfile": ".config/git/ignore",
    "core.attributesfile": ".config/git/attributes",
    "commit.template": ".config/git/message",
}
_OFF = ("false", "no", "off", "0", "")


def linked_repository(workspace: str) -> str | None:
    """The git folder that a linked worktree shares, or that a submodule has in its parent's.

    A guest can write the workspace's .git file, so the repository has to point back at it.
    """
    tree = os.path.realpath(workspace)
    if os.path.islink(entry := f"{tree}/.git") or not os.path.isfile(entry):
        return None
    if not (own := pointers.git_folder(entry)) or pointers.working_tree(own) != tree:
        return None
    above = os.path.dirname(own)
    shared = os.path.dirname(above) if os.path.basename(above) == "worktrees" else own
    # An earlier run in a folder above could have forged both ends. So that folder is never the
    # answer, and neither is anything that is not plainly a repository.
    plain = shared.endswith((".git", ".bare")) or "/.git/modules/" in shared
    plain = plain or ("modules" in components(shared) and "/.git/worktrees/" in shared)
    outside = not within(shared, tree) and not within(tree, shared)
    return shared if plain and outside and os.path.isdir(f"{shared}/objects") else None


def home_files(workspace: str, places: Places) -> dict[str, str]:
    """The user's own settings, less credentials, for the home of a sandbox.

    `oxios.warning` holds what a result then says whenever a command has made a commit.
    """
    settings: dict[str, list[str]] = {}
    for key, value in _users_settings(workspace):
        settings.setdefault(key, []).append(value)
    files, warnings = _copied_files(settings, places)
    if signing := [key for key in _SIGNING if settings.pop(key, [""])[-1].lower() not in _OFF]:
        warnings.append(
            f"git's {signing[0]} does not apply in a sandbox, which has no keys: nothing is signed"
        )
    hooks = os.path.expanduser(settings.get("core.hookspath", [""])[-1])
    if os.path.isabs(hooks) and not within_any(hooks, (*places.exposed, *layout.SYSTEM)):
        settings["core.hookspath"] = []
        warnings.append(f"git's core.hooksPath does not apply in a sandbox: {hooks} did not run")
    # The sandbox's own core.editor turns to this where there is a terminal.
    kept = {"oxios.editor": settings.pop("core.editor", [])}
    left, room = [], MAX_CHARACTERS - sum(map(len, files.values()))
    # Aliases last, since there may be hundreds.
    for key in sorted(settings, key=lambda key: key.startswith("alias.")):
        text = " ".join([key, *settings[key]])
        secret = _CREDENTIAL.search(text) and not re.fullmatch(r"user\.(name|email)", key)
        if _TAKEN.fullmatch(key) and not (_LEFT.fullmatch(key) or secret or len(text) > room):
            kept[key], room = settings[key], room - len(text)
        else:
            # Its subsection may be an address with a password in it.
            left.append(re.sub(r"\..*\.", ".*.", key))
    left = list(dict.fromkeys(left))
    if named := [key for key in left if key.startswith(("filter.", "merge."))]:
        warnings.append(f"git's {', '.join(named)} did not apply in the sandbox")
    kept |= {"oxios.omitted": left[:64], "oxios.warning": warnings}
    if any(kept.values()):
        files[".gitconfig"] = config.edit(b"", kept).decode(errors="replace")
    return files


def _copied_files(
    settings: dict[str, list[str]], places: Places
) -> tuple[dict[str, str], list[str]]:
    """Points each setting at a copy of its file. Returns the copies, and warnings."""
    files, warnings = {}, []
    for key, name in _FILES.items():
        path = os.path.expanduser(settings.get(key, [places.in_home(name)])[-1])
        if not os.path.isabs(path) or within_any(path, places.exposed):
            continue
        settings.pop(key, None)
        # A guest could have put a link to any of the user's files in a place that is not trusted.
        text = places.read(path).decode("utf-8-sig", errors="replace")
        if key != "commit.template":
            text = re.sub(r"(?m)^(#.*)?\r?\n", "", text)
        elif text:
            settings[key] = [f"~/{name}"]
        if len(text) > MAX_CHARACTERS // 2:
            settings.pop(key, None)
            warnings.append(f"git's {key} did not apply in the sandbox: {path} is too large")
        elif text:
            files[name] = text
        elif os.path.isfile(path) and not places.is_trusted(os.path.realpath(path)):
            warnings.append(f"git's {key} did not apply: a guest may have written {path}")
    return files, warnings


def _users_settings(workspace: str) -> Iterator[tuple[str, str]]:
    """The system's and the global ones, with the includes that apply in the workspace."""
    # The system's git, since PATH may lead into the workspace.
    if not (git := shutil.which("git", path=layout.PATH)):
        return
    try:
        found = subprocess.run(
            [git, "config", "--list", "--includes", "--show-scope", "-z"],
            cwd=workspace if os.path.isdir(workspace) else "/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=5,
        )
    except (OSError, subprocess.TimeoutExpired):
        return
    if found.returncode and workspace != "/":
        # The repository's own settings are damaged.
        yield from _users_settings("/")
        return
    fields = found.stdout.decode(errors="replace").split("\0")
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if scope in ("system", "global") and not key.startswith(("include.", "includeif.")):
            yield key, value if has_value else "true"
