"""Runs each case in namespaces of its own, and prints a row for each thing that it measured."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

from . import bad_peers, kills, load, storage
from .world import Failure, Rows, World

CASES: dict[str, Callable[[World], Rows]] = {
    case.__name__.replace("_", "-"): case for module in (load, kills, storage, bad_peers) for case in module.CASES
}


def row(case: str, verdict: str, measured: str) -> None:
    print(f"{case:16} {verdict:7} {measured}", flush=True)


def inside(case: str, root: Path, scale: float, seed: int) -> int:
    try:
        for measured in CASES[case](World(root, scale, random.Random(f"{seed} {case}"))):
            row(case, "ok", measured)
    except Exception as error:
        if not isinstance(error, Failure):
            traceback.print_exc()
        row(case, "FAILED", "; ".join([*getattr(error, "__notes__", []), str(error)]))
        return 1
    return 0


def isolated(case: str, scale: float, seed: int) -> bool:
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    unshare = ["unshare", *user, "--pid", "--net", "--ipc", "--mount-proc", "--kill-child"]
    # The shell is process 1, and reaps the orphans.
    reaper = ["bash", "-c", '"$@"; exit', "stress"]
    with tempfile.TemporaryDirectory(prefix="rf-stress-", dir="/var/tmp") as root:
        own = [sys.executable, "-Bm", "stress", f"--inside={root}", f"--scale={scale}", f"--seed={seed}", case]
        return subprocess.run([*unshare, *reaper, *own], stdin=subprocess.DEVNULL).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/stress", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each count; 0.02 makes a quick run")
    parser.add_argument("--seed", type=int, default=1, help="of the random choices")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.inside:
        if os.getppid() != 1:
            parser.error("--inside mounts over /tmp and /etc, and needs the namespaces that this script makes")
        return inside(arguments.cases[0], arguments.inside, arguments.scale, arguments.seed)
    row("Case", "Result", f"Measured, with seed {arguments.seed} at scale {arguments.scale:g}")
    failed = [case for case in arguments.cases or CASES if not isolated(case, arguments.scale, arguments.seed)]
    print(f"Failed: {', '.join(failed)}" if failed else "All passed.")
    return bool(failed)


sys.exit(main())
