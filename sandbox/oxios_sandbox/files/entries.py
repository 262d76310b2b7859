"""Makes, moves and removes the entries of a folder. A link is acted on, and never followed.

A tree is gone through by descriptor, a name at a time, so a link that is swapped in leads nowhere.
"""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

from oxios_policies.patterns import Pattern, within, within_any
from oxios_sandbox import linux, trees
from oxios_sandbox.descriptors import beside, opened
from oxios_sandbox.errors import BadInput, PathRefused
from oxios_sandbox.files.names import locate
from oxios_sandbox.files.replace import copy_attributes, missing_folders, temporary_name
from oxios_sandbox.files.stop import Stop, check, never
from oxios_sandbox.files.text import CHUNK
from oxios_sandbox.links import resolved
from oxios_sandbox.paths import Files, explained, failure, lstat, status_of

# Each level holds a descriptor.
MAX_DEPTH = 200
_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_NO_REPLACE = 1
# A descriptor of a folder, and one name in it.
At = tuple[int, str]
# Raises unless an entry may be touched. It gets the path from the top of the tree: "" or "/a/b".
Vet = Callable[[str, os.stat_result], None]


def mkdir(files: Files, path: str, *, parents: bool = False) -> bool:
    """Says whether the folder was made."""
    real = locate(files, path, write=True)
    with explained(real):
        if status_of(real) is None:
            files.need_room(real, 0)
            if parents:
                _make_parents(files, real)
            else:
                missing_folders(files, real)
            with beside(real) as (folder, name), suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
                return True
        if not stat.S_ISDIR(lstat(real).st_mode):
            raise failure(real, errno.EEXIST)
    return False


def remove(files: Files, path: str, *, recursive: bool = False, stopped: Stop = never) -> int:
    """Says how many entries are gone. If any one is refused, none is."""
    real = _locate(files, path, "remove")
    vet = _vetter(files, real, "remove")
    with explained(real), beside(real) as at:
        if not recursive:
            vet("", status := os.lstat(at[1], dir_fd=at[0]))
            _unlink(at, status)
            return 1
        _require_changeable(at)
        _vet_tree(at, vet, stopped)
        return _remove_tree(at, vet, stopped)


def move(
    files: Files, path: str, to: str, *, overwrite: bool = False, stopped: Stop = never
) -> str:
    """Returns the new path."""
    old, new = _locate(files, path, "move"), _locate(files, to, "replace")
    if old != new and within(new, old):
        raise BadInput(f"cannot move {old} into itself", errno="EINVAL")
    if files.repositories and within_any(new, files.repositories.found.folders):
        raise _refused("move anything to", new, "it is in a git folder")
    leaving, arriving = _vetter(files, old, "move"), _vetter(files, new, "move this to")

    def vet(rest: str, status: os.stat_result) -> None:
        leaving(rest, status)
        arriving(rest, status)

    with explained(old), beside(old) as source:
        if to.endswith("/") and not stat.S_ISDIR(lstat(old).st_mode):
            raise failure(new, errno.ENOTDIR, "give the whole new path")
        _require_changeable(source)
        _vet_tree(source, vet, stopped)
        with explained(new):
            if not overwrite and status_of(new):
                raise failure(new, errno.EEXIST, "give the whole new path, or set overwrite")
            if not within_any(old, [top for top in files.view.write if within(new, top)]):
                files.need_room(new, trees.size(old))
            elif missing_folders(files, new):
                files.need_room(os.path.dirname(new), 0)
            _make_parents(files, new)
        with explained(f"cannot move {old} to {new}"), beside(new) as target:
            copied = _put(source, target, vet, overwrite, stopped)
            try:
                # A guest may have added to the tree since it was gone through.
                _vet_tree(target, vet, never)
            except (PathRefused, BadInput, OSError):
                _remove_tree(target) if copied else _rename(target, source, overwrite=False)
                raise
        if copied:
            _remove_tree(source, leaving)
    return new


def _locate(files: Files, path: str, verb: str) -> str:
    real = locate(files, path, write=True, itself=True)
    if any(within(root, real) for root in files.roots):
        raise _refused(verb, real, "it is a granted path, or holds one")
    if posixpath.basename(path.rstrip("/")) in (".", ".."):
        raise BadInput(f"cannot {verb} {path}: give it by its name", errno="EINVAL")
    return real


def _refused(verb: str, real: str, why: str) -> PathRefused:
    return PathRefused(f"cannot {verb} {real}: {why}", real, write=True, masked=True)


def _vetter(files: Files, top: str, verb: str) -> Vet:
    """For a tree that is at `top`, or is about to be. Its refusal names nothing in the tree."""
    git = files.repositories
    kept = (*git.patterns, *(Pattern(f"{folder}/HEAD") for folder in git.entered)) if git else ()
    # Without one of these links, a mask would no longer cover what it leads to.
    links: list[str] = []
    for pattern in (*files.view.hide, *files.view.protect, *kept):
        resolved(pattern.base, links)
    bases = [pattern.base for pattern in kept if within(pattern.base, top)]
    # A whole repository may go, unless the user's git would enter it. A part of one may not.
    in_git = git is not None and within_any(top, git.found.folders)

    def vet(rest: str, status: os.stat_result) -> None:
        real = top + rest
        try:
            files.check(real, write=True)
            marks_git = posixpath.basename(real).casefold() in (".git", "head")
            if in_git or (marks_git and verb != "remove"):
                files.check_git(real)
            if not (is_folder := stat.S_ISDIR(status.st_mode)):
                files.check_leaf(real)
            needed = (base == real or (not is_folder and within(base, real)) for base in bases)
            allowed = real not in links and not any(needed)
        except PathRefused:
            allowed = False
        if not allowed:
            raise _refused(verb, top, "that would touch something hidden or protected")

    return vet


def _require_changeable(at: At) -> None:
    """Says so before the tree is emptied or copied, and not after."""
    if os.fstatvfs(at[0]).f_flag & os.ST_RDONLY:
        raise OSError(errno.EROFS, "")


def _make_parents(files: Files, real: str) -> None:
    missing = missing_folders(files, real)
    for path in missing:
        files.check_git(path)
    for path in missing:
        with beside(path) as (folder, name), suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)


def _tree(at: At, vet: Vet, stopped: Stop, rest: str = "") -> Iterator[tuple[At, os.stat_result]]:
    """Each entry after all that it holds. A folder is vetted before it is entered."""
    check(stopped)
    vet(rest, status := os.lstat(at[1], dir_fd=at[0]))
    if stat.S_ISDIR(status.st_mode):
        _check_depth(rest)
        with opened(at[1], _FOLDER, at[0]) as folder:
            for name in os.listdir(folder):
                with suppress(FileNotFoundError):
                    yield from _tree((folder, name), vet, stopped, f"{rest}/{name}")
    yield at, status


def _check_depth(rest: str) -> None:
    if rest.count("/") >= MAX_DEPTH:
        raise BadInput(f"the folders are nested over {MAX_DEPTH} deep", "use a command")


def _vet_tree(at: At, vet: Vet, stopped: Stop) -> None:
    for _ in _tree(at, vet, stopped):
        pass


def _remove_tree(at: At, vet: Vet = lambda *_: None, stopped: Stop = never) -> int:
    count = 0
    for entry, status in _tree(at, vet, stopped):
        with suppress(FileNotFoundError):
            _unlink(entry, status)
            count += 1
    return count


def _unlink(at: At, status: os.stat_result) -> None:
    (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(at[1], dir_fd=at[0])


def _rename(source: At, target: At, *, overwrite: bool) -> None:
    if not overwrite:
        names = source[0], os.fsencode(source[1]), target[0], os.fsencode(target[1])
        try:
            linux.syscall("renameat2", *names, _NO_REPLACE)
            return
        except OSError as error:
            # Some network file systems lack the flag. The caller has just looked.
            if error.errno != errno.EINVAL:
                raise
    os.rename(source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0])


def _put(source: At, target: At, vet: Vet, overwrite: bool, stopped: Stop) -> bool:
    """Renames, or puts a whole copy in place where that would cross mounts. True for a copy."""
    try:
        _rename(source, target, overwrite=overwrite)
        return False
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    # Two mounts may show one folder, which their paths do not tell.
    above = os.fstat(target[0])
    if os.path.samestat(os.fstat(source[0]), above) and source[1] == target[1]:
        raise OSError(errno.EINVAL, "")

    def vet_copy(rest: str, status: os.stat_result) -> None:
        vet(rest, status)
        if os.path.samestat(status, above):
            raise OSError(errno.EINVAL, "")

    if not os.access(".", os.W_OK, dir_fd=source[0]):
        raise OSError(errno.EACCES, "")
    draft = (target[0], temporary_name())
    try:
        _copy(source, draft, vet_copy, stopped)
        _rename(draft, target, overwrite=overwrite)
    except BaseException:
        with suppress(OSError):
            _remove_tree(draft)
        raise
    return True


def _copy(source: At, target: At, vet: Vet, stopped: Stop, rest: str = "") -> None:
    check(stopped)
    (above, name), (folder, new) = source, target
    vet(rest, status := os.lstat(name, dir_fd=above))
    if stat.S_ISDIR(status.st_mode):
        _check_depth(rest)
        os.mkdir(new, 0o700, dir_fd=folder)
        with opened(name, _FOLDER, above) as old, opened(new, _FOLDER, folder) as copy:
            for each in os.listdir(old):
                _copy((old, each), (copy, each), vet, stopped, f"{rest}/{each}")
            _finish(old, copy, status)
    elif stat.S_ISREG(status.st_mode):
        with (
            opened(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, above) as old,
            opened(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder, 0o600) as copy,
        ):
            while os.sendfile(copy, old, None, CHUNK):
                check(stopped)
            _finish(old, copy, status)
    elif stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(name, dir_fd=above), new, dir_fd=folder)
    else:
        # Linux allows a pipe or a socket. A device would be a new way to the host's hardware.
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
            raise OSError(errno.EPERM, "")
        os.mknod(new, status.st_mode & 0o170777, dir_fd=folder)


def _finish(old: int, copy: int, status: os.stat_result) -> None:
    copy_attributes(old, copy)
    os.fchmod(copy, status.st_mode & 0o1777)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    # The original is removed next.
    os.fsync(copy)
