"""Usage: runner.py RESULTS NAME

Runs the CPython tests that NAME stands for, except those that RESULTS already has. Appends a line of JSON to RESULTS as
each starts and as it ends, so that a test which hangs or crashes is known, and a second run goes on behind it.
"""

import faulthandler
import json
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from test import support

TEST_SECONDS = 180
# A network namespace does not contain vsock, so these could reach the hypervisor.
LEFT_OUT = "VSOCK"


class Recorder(unittest.TestResult):
    def __init__(self, results: Path) -> None:
        super().__init__()
        self.results = results

    def record(self, test: unittest.TestCase, outcome: str, detail: str = "") -> None:
        # Some tests close or count descriptors, so none stays open.
        with self.results.open("a") as file:
            print(json.dumps([test.id(), outcome, detail]), file=file)

    def startTest(self, test: unittest.TestCase) -> None:
        self.record(test, "hangs or crashes")
        self.errors, self.failures, self.skipped, self.unexpectedSuccesses = [], [], [], []
        faulthandler.dump_traceback_later(TEST_SECONDS, exit=True, file=sys.__stderr__)

    def stopTest(self, test: unittest.TestCase) -> None:
        if faults := self.errors + self.failures:
            self.record(test, "fails", faults[0][1])
        elif self.unexpectedSuccesses:
            self.record(test, "fails", "an unexpected success")
        elif self.skipped:
            self.record(test, "skips", self.skipped[0][1])
        else:
            self.record(test, "passes")


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from flatten(member) if isinstance(member, unittest.TestSuite) else [member]


def main() -> None:
    results, name = Path(sys.argv[1]).absolute(), sys.argv[2]
    # As under `python3 -m test`: nothing that needs the Internet, or very much time or memory.
    support.use_resources = []
    done = {json.loads(line)[0] for line in results.read_text().splitlines()}
    tests = flatten(unittest.defaultTestLoader.loadTestsFromName(name))
    unittest.TestSuite(test for test in tests if test.id() not in done and LEFT_OUT not in test.id()).run(
        Recorder(results)
    )


if __name__ == "__main__":
    main()
