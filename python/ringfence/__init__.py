"""Runs a command in Ringfence's Linux sandbox, much as `subprocess` runs one outside it.

    result = ringfence.run(["make", "test"], policy=ringfence.Policy(deny=["**/.env"]))
    for denial in result.report.denials:
        print(denial.operation, denial.path)

Each call starts the `ringfence` program that came with this package, so any thread may make one.
"""

from ._errors import Error, NotInstalledError, RefusedError
from ._policy import Policy
from ._process import CalledProcessError, CompletedProcess, Popen, run
from ._report import Denial, Report

__all__ = [
    "CalledProcessError",
    "CompletedProcess",
    "Denial",
    "Error",
    "NotInstalledError",
    "Policy",
    "Popen",
    "RefusedError",
    "Report",
    "run",
]
