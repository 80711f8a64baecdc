"""The policy flags of `ringfence run`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Argument = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_LISTS = {"read": "read", "write": "write", "deny": "deny", "allow_hosts": "allow-host", "deny_hosts": "deny-host"}


def as_strings(name: str, values: Sequence[Argument]) -> tuple[str, ...]:
    # A string is a sequence too, and `write="/a"` would grant `/`.
    if isinstance(values, str | bytes | os.PathLike):
        raise TypeError(f"`{name}` takes a list")
    return tuple(map(os.fsdecode, values))


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What a command may do, on top of the user's configuration. Each field is a flag of `ringfence run`.

    A relative path or glob in a rule starts at the workspace.
    """

    workspace: Argument | None = None
    """Where the command starts. The default is the whole work tree around `cwd`."""
    mode: Literal["read-only", "workspace-write"] | None = None
    profile: str | None = None
    read: Sequence[Argument] = ()
    write: Sequence[Argument] = ()
    deny: Sequence[Argument] = ()
    git: Literal["read", "commit"] | None = None
    allow_hosts: Sequence[str] = ()
    deny_hosts: Sequence[str] = ()
    timeout: float | None = None
    """In seconds. The outcome is then `timed-out`."""
    memory: int | None = None
    """In bytes."""
    pids: int | None = None
    flags: Sequence[str] = ()
    """Any other policy flag, each as one word: `--name` or `--name=value`."""

    def __post_init__(self) -> None:
        for name in (*_LISTS, "flags"):
            object.__setattr__(self, name, as_strings(name, getattr(self, name)))
        for flag in self.flags:
            if not flag.startswith("--") or flag == "--":
                raise ValueError(f"{flag!r} is neither `--name` nor `--name=value`")


def flags(policy: Policy) -> list[str]:
    """One word each, so that a value that begins with `-` stays a value."""
    single = {
        "sandbox": policy.mode,
        "profile": policy.profile,
        "git": policy.git,
        "timeout": None if policy.timeout is None else f"{max(policy.timeout, 0.001):f}",
        "memory": policy.memory,
        "pids": policy.pids,
    }
    return [
        *(f"--{flag}={value}" for flag, value in single.items() if value is not None),
        *(f"--{flag}={value}" for name, flag in _LISTS.items() for value in getattr(policy, name)),
        *policy.flags,
    ]
