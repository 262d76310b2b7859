"""What the sandbox raises. Each message is one line, written for the person who will read it."""


class SandboxError(Exception):
    """The sandbox failed at a step that should have worked."""

    # The system's name for the failure, by which a program tells one from another.
    errno = ""

    def __init__(self, message: str, remedy: str = "", errno: str = "") -> None:
        super().__init__(message)
        self.remedy = remedy
        self.errno = errno or self.errno


class Lost(SandboxError):
    """A sandbox died before anything ran in it, so another can take its place."""


class Unenforceable(SandboxError):
    """This host cannot enforce the spec, so nothing ran."""


class BadInput(SandboxError):
    """The request cannot be carried out as written."""


class NoSpace(BadInput):
    """The file system of a granted folder, or the user's quota there, is full."""

    def __init__(self, path: str, *, quota: bool = False, why: str = "") -> None:
        full = "the user's disk quota is used up" if quota else "its file system is full"
        super().__init__(
            f"cannot write {path}: {why or full}",
            "remove files there, or give it more room; to replace a file takes room for a new copy",
            "EDQUOT" if quota else "ENOSPC",
        )


class Missing(SandboxError):
    """A file or folder that was named does not exist."""

    errno = "ENOENT"


class Changed(SandboxError):
    """Something is no longer as the request expects, so nothing was altered."""


class PathRefused(SandboxError):
    """The view does not allow this access. `path` has its links resolved as far as allowed."""

    def __init__(self, message: str, path: str, *, write: bool, masked: bool = False) -> None:
        super().__init__(message)
        self.path = path
        self.write = write
        self.masked = masked
