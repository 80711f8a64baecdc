"""Finds the program that was installed with this package, and keeps commands from replacing it."""

from __future__ import annotations

import csv
import os
from pathlib import Path

from ._errors import NotInstalledError
from ._policy import Policy, Argument

_VERSION_CONTROL = (".git", ".hg", ".jj", ".sl", ".svn")


def _installed() -> Path | None:
    """Neither `PATH` nor `sys.path` is searched: either may lead into the workspace."""
    site = Path(__file__).absolute().parent.parent
    # After `pip install --target`, the record is wrong.
    candidates = [site / "bin/ringfence"]
    for record in site.glob("ringfence-*.dist-info/RECORD"):
        rows = csv.reader(record.read_text("utf-8").splitlines())
        candidates += [site / row[0] for row in rows if row and row[0].endswith("bin/ringfence")]
    return next((path.resolve() for path in candidates if path.is_file()), None)


# Looked up on import, before a confined command can have changed the files that name it.
_INSTALLED = _installed()


def find(named: Argument | None) -> Path:
    path = _INSTALLED if named is None else Path(os.fsdecode(named)).resolve()
    if path is None:
        raise NotInstalledError("this package has no `ringfence` program: install the wheel, or pass `binary`")
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise NotInstalledError(f"{str(path)!r} is not an executable file")
    return path


def protective_flags(binary: Path, policy: Policy, start: Path) -> list[str]:
    """Makes the binary read-only if the command could write to it.

    A virtual environment often lies in the workspace, and the next call runs its binary unconfined.
    """
    above = (start, *start.parents) if policy.workspace is None else ()
    trees = (tree for tree in above if any(os.path.lexists(tree / name) for name in _VERSION_CONTROL))
    workspace = next(trees, start)
    granted = [*policy.write, *(flag.removeprefix("--write=") for flag in policy.flags if flag.startswith("--write="))]
    writable = [workspace, *(workspace / os.path.expanduser(os.fsdecode(path)) for path in granted)]
    return [f"--read={binary}"] if any(binary.is_relative_to(os.path.realpath(tree)) for tree in writable) else []
