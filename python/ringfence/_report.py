"""Reads `--report`."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from typing import Literal

from ._errors import Error, RefusedError

_REFUSED = 125


@dataclass(frozen=True, kw_only=True)
class Denial:
    """One thing that the sandbox refused. Control characters and bytes that are not UTF-8 are escaped."""

    operation: str
    """Such as `read`, `create` or `connect`."""
    path: str
    """A path, or a host, process or other object."""
    rule: str
    allow_with: str | None
    """The narrowest flag of `ringfence run` that would allow it, quoted for bash."""
    routine: bool
    """Whether programs expect this to fail and carry on."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """What became of a command that Ringfence accepted."""

    outcome: Literal["exited", "signalled", "timed-out", "not-found", "not-executable"]
    signal: int | None
    denials: tuple[Denial, ...]
    """What was refused, up to a limit. An empty tuple does not prove that nothing was."""
    missing_guarantees: tuple[str, ...]
    """What this host could not give, by the names that `ringfence doctor` shows."""


def parse(text: bytes, status: int, stderr: str | bytes | None) -> Report:
    if not text and status == _REFUSED:
        said = stderr.decode(errors="replace") if isinstance(stderr, bytes) else stderr
        why = (said or "see its standard error").splitlines()[0].removeprefix("error: ")
        raise RefusedError(f"ringfence refused its options: {why}")
    try:
        report = json.loads(text)
        if report["version"] != 1:
            raise ValueError("unknown version")
        if report["outcome"] == "error":
            raise RefusedError(report["error"])
        names = [field.name for field in fields(Denial)]
        guarantees = report["enforcement"]["guarantees"]
        return Report(
            outcome=report["outcome"],
            signal=report["signal"],
            denials=tuple(Denial(**{name: denial[name] for name in names}) for denial in report["denials"]),
            missing_guarantees=tuple(each["name"] for each in guarantees if each["status"] == "missing"),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"ringfence ended with no valid report (status {status})") from error
