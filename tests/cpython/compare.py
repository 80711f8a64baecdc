"""Usage: compare.py RINGFENCE [MODULE...]

Runs CPython's tests outside the sandbox and in each mode inside it, and checks what differs against differences.toml.
"""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
MODULES = ["os", "posix", "shutil", "pathlib", "tempfile", "subprocess", "socket", "asyncio"]
RUN_SECONDS = 1800
RERUNS = 2
# The last command is not executed in the shell's place, since process 1 takes no signals and must reap orphans.
PREPARE = 'ip link set lo up; for dir in /tmp /run /dev/shm; do mount -t tmpfs tmpfs $dir; done; "$@"; exit'


class Result(NamedTuple):
    outcome: str
    detail: str = ""


Results = dict[str, Result]
ABSENT = Result("does not run")


@dataclass(frozen=True)
class Mode:
    title: str
    confined: bool = True
    namespaces: bool = True
    max_abi: int | None = None

    def conditions(self, host_abi: int) -> set[str]:
        """The values of `where`, in differences.toml, that apply."""
        found = {"with namespaces" if self.namespaces else "without namespaces"}
        return found | ({"below ABI 9"} if min(host_abi, self.max_abi or host_abi) < 9 else set())


OUTSIDE = Mode("Outside", confined=False)
INSIDE = [
    Mode("Default"),
    Mode("Landlock ABI 3", max_abi=3),
    Mode("Without namespaces", namespaces=False),
    Mode("Without namespaces, at ABI 3", namespaces=False, max_abi=3),
]


def isolated(mode: Mode, scratch: Path, root: Path, command: list[str]) -> list[str]:
    """As an ordinary user with a home in `root`, and no network but loopback, and no other process in sight."""
    line = ["unshare", "--net", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() == 0:
        drop = ["--reuid=nobody", f"--regid={pwd.getpwnam('nobody').pw_gid}", "--clear-groups"]
    else:
        line += ["--map-current-user", "--keep-caps"]
        drop = ["--inh-caps=-all", "--ambient-caps=-all"]
    line += ["sh", "-ec", PREPARE, "sh", "setpriv", *drop]
    line += ["env", "-i", "PATH=/usr/bin:/bin", "LANG=C.UTF-8", f"HOME={root}/home"]
    if mode.max_abi:
        line.append(f"RINGFENCE_MAX_LANDLOCK_ABI={mode.max_abi}")
    if mode.confined:
        line += [f"{scratch}/ringfence", "run", "--sandbox=workspace-write"]
        line += ["--"] if mode.namespaces else ["--without=namespaces", "--"]
    return line + command


def run(mode: Mode, scratch: Path, name: str) -> Results:
    """Runs a module or one test in a fresh workspace."""
    root = Path(tempfile.mkdtemp(dir=scratch))
    workspace = root / "work"
    workspace.mkdir()
    (root / "home").mkdir()
    log = workspace / "results"
    log.touch()
    if os.geteuid() == 0:
        for path in root, root / "home", workspace, log:
            shutil.chown(path, "nobody", pwd.getpwnam("nobody").pw_gid)
    line = isolated(mode, scratch, root, ["/usr/bin/python3", "-B", f"{scratch}/runner.py", str(log), name])
    results: Results = {}
    while True:
        ran = subprocess.run(line, cwd=workspace, input=b"", capture_output=True, timeout=RUN_SECONDS)
        known = len(results)
        results = {test: Result(*rest) for test, *rest in map(json.loads, log.read_text().splitlines())}
        if ran.returncode == 0:
            return results
        if len(results) == known:
            sys.exit(f"{mode.title}: {name} ended with {ran.returncode}:\n{ran.stderr.decode(errors='replace')}")


def run_all(mode: Mode, scratch: Path, modules: list[str]) -> Results:
    results: Results = {}
    for module in modules:
        found = run(mode, scratch, f"test.test_{module}")
        passed = sum(result.outcome == "passes" for result in found.values())
        print(f"{mode.title}: {module}: {passed} of {len(found)} pass", file=sys.stderr)
        if not passed:
            sys.exit(f"{mode.title}: no test of {module} passes: {found}")
        results |= found
    return results


def mismatch(outside: Result, inside: Result, listed: str | None) -> str | None:
    """`listed` is the outcome that the list expects inside. It says nothing of a test that this host cannot pass."""
    if listed and outside.outcome == "passes":
        return None if inside.outcome == listed else f"is listed as one that {listed}, but {inside.outcome}"
    if inside.outcome == outside.outcome or (listed and inside.outcome != "passes"):
        return None
    return f"{outside.outcome} outside, but {inside.outcome} inside"


def judge(
    mode: Mode, scratch: Path, listed: dict[str, str], outside: Results, inside: Results
) -> tuple[list[str], str]:
    """Returns the mode's faults, and its row: what became of the tests that pass outside."""
    counts: Counter[str] = Counter()
    faults = []
    for test in sorted(outside.keys() | inside.keys()):
        expected = next((outcome for pattern, outcome in listed.items() if fnmatchcase(test, pattern)), None)
        ours, theirs = inside.get(test, ABSENT), outside.get(test, ABSENT)
        first = fault = mismatch(theirs, ours, expected)
        detail = ours.detail or theirs.detail
        for _ in range(RERUNS):
            if fault:
                theirs, ours = (run(each, scratch, test).get(test, ABSENT) for each in (OUTSIDE, mode))
                fault = mismatch(theirs, ours, expected)
        if fault:
            faults.append(f"{mode.title}: {test} {fault}\n{ours.detail or theirs.detail}")
        elif first:
            print(f"{mode.title}: {test} {first}, though not when run alone\n{detail}", file=sys.stderr)
        if fault:
            counts["unexpected"] += 1
        elif theirs.outcome == "passes":
            counts[ours.outcome] += 1
    cells = (str(counts[key]) for key in ("passes", "fails", "skips", "unexpected"))
    return faults, f"| {mode.title} | {' | '.join(cells)} |"


def compare(scratch: Path, modules: list[str]) -> list[str]:
    doctor = subprocess.run([scratch / "ringfence", "doctor", "--json"], env={"HOME": scratch}, stdout=subprocess.PIPE)
    host_abi = json.loads(doctor.stdout)["enforcement"]["landlock_abi"]
    entries = tomllib.loads((HERE / "differences.toml").read_text())["difference"]
    # The tests mostly wait.
    with ThreadPoolExecutor(1 + len(INSIDE)) as pool:
        outside, *insides = pool.map(lambda mode: run_all(mode, scratch, modules), [OUTSIDE, *INSIDE])

    # The load may have failed a test here, and each mode must be compared with the same results.
    for test in [test for test, result in outside.items() if result.outcome not in ("passes", "skips")]:
        if any(inside.get(test, ABSENT).outcome == "passes" for inside in insides):
            outside[test] = run(OUTSIDE, scratch, test).get(test, ABSENT)

    faults, rows = [], []
    for mode, inside in zip(INSIDE, insides):
        listed = {
            f"test.{pattern}": outcome
            for entry in entries
            if set(entry["where"]) <= mode.conditions(host_abi) and entry["reason"]
            for outcome in ("fails", "skips")
            for pattern in entry.get(outcome, [])
            if pattern.split(".")[0].removeprefix("test_") in modules
        }
        unused = (pattern for pattern in listed if not any(fnmatchcase(test, pattern) for test in outside))
        faults += [f"{mode.title}: {pattern} is listed, but names no test" for pattern in unused]
        found, row = judge(mode, scratch, listed, outside, inside)
        rows.append(row)
        faults += found

    counts = Counter(result.outcome for result in outside.values())
    print(f"Outside, of {len(outside)} tests: " + ", ".join(f"{count} {key}" for key, count in counts.most_common()))
    print("\n| Inside | Pass | Fail, as listed | Skip, as listed | Unexpected |\n|---|---|---|---|---|")
    print("\n".join(rows))
    return faults


def main() -> None:
    # Not under /tmp, which is replaced. The checkout may lie where the user cannot read it.
    with tempfile.TemporaryDirectory(prefix="ringfence-cpython.", dir="/var/tmp") as directory:
        scratch = Path(directory)
        shutil.copyfile(sys.argv[1], scratch / "ringfence")
        shutil.copyfile(HERE / "runner.py", scratch / "runner.py")
        for path in scratch, scratch / "ringfence", scratch / "runner.py":
            path.chmod(0o755)
        faults = compare(scratch, sys.argv[2:] or MODULES)
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
