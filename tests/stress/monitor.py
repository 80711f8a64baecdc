"""Looks at the case's PID namespace: which processes are Ringfence's, their memory, and what is left behind."""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .world import BINARY, HARNESSES, MIB, World, eventually, expect

# No process of Ringfence's may ever hold more, whatever its command does.
MAX_MEMORY = 32 * MIB
# What Ringfence and the harnesses keep on purpose, by its path from the home directory.
STORED = re.compile(
    r"""(?x) \.local/state/ringfence-clones | \.(codex|claude)/.* | \.local/state/ringfence/(
        audit(\.\d)?\.jsonl | (grants|trust|inbox|eligibility)\.(json|lock) | runs(/\w{8})? | results.* | apply/\w+\.lock
        | caches-v1(/\w+(/plain|/tasks-v1.*)?)? | codex/([\w-]+/.*|catalog-\w+\.json)
    )"""
)


@dataclass
class Process:
    pid: int
    argv: list[str]
    status: dict[str, str]

    @property
    def parent(self) -> int:
        return int(self.status["PPid"])

    @property
    def memory(self) -> int:
        """Resident bytes, without the pages of files, which the kernel can drop."""
        return sum(int(self.status.get(name, "0").split()[0]) << 10 for name in ("RssAnon", "RssShmem"))

    def descriptors(self) -> list[str]:
        found = []
        with contextlib.suppress(OSError):
            for link in Path(f"/proc/{self.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    found.append(f"{link.name} -> {os.readlink(link)}")
        return found

    def cgroups(self) -> list[Path]:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{self.pid}/cgroup").read_text().splitlines()
            return [Path("/sys/fs/cgroup/" + "/".join(line.split(":")[1:])) for line in lines]
        return []

    def signal(self, number: signal.Signals) -> bool:
        try:
            os.kill(self.pid, number)
        except ProcessLookupError:
            return False
        return True


def processes() -> list[Process]:
    found = []
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text(errors="replace")
            argv = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
            found.append(Process(pid, argv, dict(re.findall(r"(?m)^(\w+):[\t ]*(.*)$", status))))
    return [process for process in found if process.pid not in (1, os.getpid()) and "PPid" in process.status]


def _waits_on_pipe(process: Process) -> bool:
    with contextlib.suppress(OSError):
        return "pipe_read" in Path(f"/proc/{process.pid}/wchan").read_text()
    return False


def roles() -> list[tuple[str, Process]]:
    """Forks all have one command line, so they are told apart by their place in the tree."""
    everyone = processes()
    forks = {each.pid: each for each in everyone if each.argv[0] == BINARY and "__relay" not in each.argv}
    confined = {pid for pid, each in forks.items() if each.status["NoNewPrivs"] == "1" or "\t" in each.status["NSpid"]}
    inits = {pid for pid in confined if forks[pid].parent not in confined}
    launchers = {forks[pid].parent for pid in inits} & set(forks)

    def is_broker(pid: int) -> bool:
        is_threaded = pid in forks and pid not in launchers | confined and forks[pid].status["Threads"] != "1"
        return is_threaded if pid not in forks or forks[pid].parent in forks else forks[pid].argv[1] == "mcp"

    def role(process: Process) -> str | None:
        if "__relay" in process.argv[:2]:
            return "relay"
        if process.argv[0].startswith("/proc/self/fd/"):
            return "executor"
        if process.argv[0] in HARNESSES.values():
            return "harness"
        if process.pid not in forks:
            return None
        for name, holds in [
            ("init", process.pid in inits),
            ("starting", process.pid in confined),
            ("launcher", process.pid in launchers),
            ("broker", is_broker(process.pid)),
            ("spawner", is_broker(process.parent)),
            ("supervisor", process.parent == os.getpid()),
        ]:
            if holds:
                return name
        return "cleaner" if _waits_on_pipe(process) else "starting"

    return [(name, process) for process in everyone if (name := role(process))]


class PeakMemory:
    """Samples the memory of each kind of Ringfence's processes, for as long as it is entered."""

    def __init__(self) -> None:
        self.memory: dict[str, int] = {}
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def _sample(self) -> None:
        while not self._over.wait(0.05):
            for role, process in roles():
                if role != "harness":
                    self.memory[role] = max(self.memory.get(role, 0), process.memory)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def bounded(self, *wanted: str, limit: int = MAX_MEMORY) -> str:
        expect(set(wanted) <= set(self.memory), f"of {wanted}, only {list(self.memory)} were seen")
        expect(max(self.memory.values()) <= limit, f"memory is not bounded: {self.memory}")
        return "peak MiB " + ", ".join(f"{role} {self.memory[role] / MIB:.1f}" for role in wanted)


def _files(top: Path) -> Iterator[Path]:
    for directory, inner, names in os.walk(top):
        yield from (Path(directory, name) for name in inner + names)
        inner[:] = [name for name in inner if not os.path.ismount(Path(directory, name))]


class Leaks:
    """What there is now that was not there when this was made."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._before = self._snapshot()

    def _snapshot(self) -> set[tuple[str, str]]:
        world = self._world
        others = [process for process in processes() if process.pid not in world.server_pids]
        places = [world.home, world.work, world.state.parent, Path("/tmp"), Path("/dev/shm")]
        files = (str(file) for place in places for file in _files(place))
        tables = [Path(f"/proc/sysvipc/{name}").read_text().splitlines()[1:] for name in ("msg", "sem", "shm")]
        found = {
            "process": [f"{process.pid} {process.status['Name']}" for process in others],
            "descriptor": [f"{process.pid} {each}" for process in others for each in process.descriptors()],
            "mount": Path("/proc/self/mountinfo").read_text().splitlines(),
            "file": [file for file in files if not STORED.fullmatch(file.removeprefix(f"{world.home}/"))]
            + [line for table in tables for line in table],
        }
        return {(kind, each) for kind, listed in found.items() for each in listed}

    def found(self, *kinds: str) -> list[tuple[str, str]]:
        return sorted(leak for leak in self._snapshot() - self._before if not kinds or leak[0] in kinds)

    def none(self, *kinds: str, within: float = 30) -> None:
        """After a kill, the clean-up is allowed a moment."""
        if not eventually(lambda: not self.found(*kinds), within):
            expect(False, f"left behind: {self.found(*kinds)[:10]}")
