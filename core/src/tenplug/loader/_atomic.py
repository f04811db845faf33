"""Replacing a file in one step. Settings, the probe's cache and checkpoints are all written so."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a path to write to, which then replaces `path`: readers see all of the old or the new.

    The result is what writing in place would give: a symbolic link is followed, an existing file
    keeps its permissions and owner or refuses if it is read-only, and a new one obeys the umask.
    """
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    temporary = os.path.join(os.path.dirname(target), f".tenplug-{os.urandom(6).hex()}.tmp")
    try:
        os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        like = os.stat(target if os.path.exists(target) else temporary)
        os.chmod(temporary, 0o600)
        yield temporary
        with open(temporary, "rb") as file:
            os.fsync(file.fileno())
        for owner in ((-1, like.st_gid), (like.st_uid, -1)):
            with contextlib.suppress(OSError):  # Not everyone may give a file away.
                os.chown(temporary, *owner)
        os.chmod(temporary, stat.S_IMODE(like.st_mode))
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
