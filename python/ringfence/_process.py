"""`run` and `Popen`."""

from __future__ import annotations

import fcntl
import os
import subprocess
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, AnyStr, Literal, TypedDict, overload

from . import _binary, _policy, _report
from ._policy import Policy, Argument
from ._report import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

Stream = int | IO[Any] | None


class _Launch(TypedDict, total=False):
    policy: Policy
    cwd: Argument | None
    extra_env: Mapping[str, str] | None
    stdin: Stream
    stdout: Stream
    stderr: Stream
    binary: Argument | None


class _Run(_Launch, total=False):
    capture_output: bool
    timeout: float | None
    check: bool


def _anonymous_file() -> int:
    """Its descriptor lies above the standard streams, which the child replaces."""
    # Some builds of Python lack the call.
    has_memfd = hasattr(os, "memfd_create")
    with open(os.memfd_create("ringfence-report"), "rb") if has_memfd else tempfile.TemporaryFile() as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)


def _command_line(
    args: Sequence[Argument],
    policy: Policy,
    cwd: Argument | None,
    names: Collection[str],
    binary: Argument | None,
    report: int,
) -> list[str]:
    words = _policy.as_strings("args", args)
    if not words:
        raise ValueError("`args` is empty: it must start with a program")
    if any(not name or "=" in name for name in names):
        raise ValueError("a variable's name is empty, or contains `=`")
    program = _binary.find(binary)
    chosen = cwd if policy.workspace is None else policy.workspace
    start = Path(os.path.realpath(os.fsdecode("." if chosen is None else chosen)))
    flags = [
        f"--report=/dev/fd/{report}",
        *([] if policy.workspace is None else [f"-C={start}"]),
        *(f"--env={name}" for name in names),
        *_binary.protective_flags(program, policy, start),
        *_policy.flags(policy),
    ]
    return [str(program), "run", *flags, "--", *words]


class Popen(subprocess.Popen[AnyStr]):
    """A confined command that is running. Signals are passed on, and `kill` ends the whole sandbox.

    The command inherits this process's variables, except those that look secret. Those in `extra_env`
    are added whatever they look like; their values are on no command line, and do not act on Ringfence.
    """

    @overload
    def __init__(
        self: Popen[str],
        args: Sequence[Argument],
        *,
        text: Literal[True],
        errors: str | None = None,
        **options: Unpack[_Launch],
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[str], args: Sequence[Argument], *, text: bool = False, errors: str, **options: Unpack[_Launch]
    ) -> None: ...
    @overload
    def __init__(
        self: Popen[bytes],
        args: Sequence[Argument],
        *,
        text: Literal[False] = False,
        errors: None = None,
        **options: Unpack[_Launch],
    ) -> None: ...
    def __init__(
        self,
        args: Sequence[Argument],
        *,
        text: bool = False,
        policy: Policy = Policy(),
        cwd: Argument | None = None,
        extra_env: Mapping[str, str] | None = None,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        errors: str | None = None,
        binary: Argument | None = None,
    ) -> None:
        variables = extra_env or {}
        self._report_file: int = _anonymous_file()
        self._close_report: weakref.finalize[[int], Popen[AnyStr]] = weakref.finalize(self, os.close, self._report_file)
        super().__init__(
            _command_line(args, policy, cwd, variables, binary, self._report_file),
            cwd=cwd,
            env={**os.environ, **{f"RINGFENCE_ENV_{name}": value for name, value in variables.items()}},
            pass_fds=[self._report_file],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            text=text,
            errors=errors,
        )
        self.args = args
        self._report_text = b""

    def report(self) -> Report:
        """Waits for the end. Raises `RefusedError` if Ringfence refused, and `Error` if it was killed."""
        return self._finish(None)

    def _finish(self, stderr: str | bytes | None) -> Report:
        status = self.wait()
        if self._close_report.alive:
            self._report_text = os.pread(self._report_file, os.fstat(self._report_file).st_size, 0)
            self._close_report()
        return _report.parse(self._report_text, status, stderr)


class CalledProcessError(subprocess.CalledProcessError):
    """The command failed under `check=True`."""

    report: Report


class CompletedProcess(subprocess.CompletedProcess[AnyStr]):
    """A command that has ended. `returncode` is as in a shell: 128 + N for a signal."""

    report: Report

    def check_returncode(self) -> None:
        if self.returncode:
            error = CalledProcessError(self.returncode, self.args, self.stdout, self.stderr)
            error.report = self.report
            raise error


@overload
def run(
    args: Sequence[Argument],
    *,
    text: Literal[True],
    errors: str | None = None,
    input: str | None = None,
    **options: Unpack[_Run],
) -> CompletedProcess[str]: ...
@overload
def run(
    args: Sequence[Argument], *, text: bool = False, errors: str, input: str | None = None, **options: Unpack[_Run]
) -> CompletedProcess[str]: ...
@overload
def run(
    args: Sequence[Argument],
    *,
    text: Literal[False] = False,
    errors: None = None,
    input: bytes | None = None,
    **options: Unpack[_Run],
) -> CompletedProcess[bytes]: ...
def run(
    args: Sequence[Argument],
    *,
    input: str | bytes | None = None,
    capture_output: bool = False,
    timeout: float | None = None,
    check: bool = False,
    **options: Any,
) -> CompletedProcess[Any]:
    """Runs a confined command to its end, as `subprocess.run` does. The other options are `Popen`'s.

    Raises `RefusedError` if Ringfence refuses. A command that itself exits with 125 is a result.
    """
    for stream, is_piped in {"stdin": input is not None, "stdout": capture_output, "stderr": capture_output}.items():
        if is_piped:
            if options.get(stream) is not None:
                raise ValueError(f"`{stream}` conflicts with `input` or `capture_output`")
            options[stream] = subprocess.PIPE
    process: Popen[Any]
    with Popen(args, **options) as process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        except BaseException:
            process.kill()
            process.wait()
            raise
    result = CompletedProcess(args, process.returncode, stdout, stderr)
    result.report = process._finish(stderr)
    if check:
        result.check_returncode()
    return result
