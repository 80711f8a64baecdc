"""One case's home, workspace and outside directory, all in memory, and the ways to start Ringfence in them."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Rows = Iterator[str]
Json = dict[str, Any]

TESTS = Path(__file__).resolve().parent.parent
BINARY = os.environ["RINGFENCE_BINARY"]
HARNESSES = {name: os.environ[f"RINGFENCE_{name.upper()}"] for name in ("codex", "claude")}
HOSTS = {"both parts": [], "no namespaces": ["--without=namespaces"], "no gate": ["--without=gate"]}
REFUSED = 125
# What takes longer than this has hung, even on a busy machine.
TIMEOUT = 180
MIB = 1 << 20


class Failure(Exception):
    pass


def expect(condition: object, otherwise: object) -> None:
    if not condition:
        raise Failure(text if len(text := str(otherwise)) < 1400 else f"{text[:400]} ... {text[-1000:]}")


@contextlib.contextmanager
def during(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(what)
        raise


def eventually(condition: Callable[[], object], seconds: float = TIMEOUT) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", *arguments], check=True)


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str

    @classmethod
    def of(cls, child: subprocess.Popen[bytes], seconds: float = TIMEOUT) -> "Ran":
        """Returns once every process has closed the child's pipes."""
        stdout, stderr = child.communicate(timeout=seconds)
        return cls(child.returncode, (stdout or b"").decode(errors="replace"), stderr.decode(errors="replace"))

    def ok(self) -> "Ran":
        expect(self.status == 0 and "panicked" not in self.stderr, self)
        return self

    def refused(self, *reason: str) -> "Ran":
        is_explained = all(words in self.stderr for words in ("error: ", *reason))
        expect(self.status == REFUSED and is_explained and "panicked" not in self.stderr, self)
        return self


class World:
    def __init__(self, root: Path, scale: float, rng: random.Random) -> None:
        self.scale, self.rng = scale, rng
        self.home, self.work, self.out = root / "home", root / "work", root / "out"
        self.state = self.home / ".local/state/ringfence"
        self.root = root
        # The servers that the case itself has started.
        self.server_pids: set[int] = set()
        self.variables = {
            "PATH": f"{self.out}/bin:{os.environ['PATH']}",
            "LANG": "C.UTF-8",
            "HOME": str(self.home),
            "OUT": str(self.out),
        }
        self._isolate()
        for directory in (self.state, self.work, self.out):
            directory.mkdir(parents=True)
        self.put(".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        self.shell("git init -q --template= && mkdir .git/hooks && echo one > file && git add . && git commit -qm one")

    def _isolate(self) -> None:
        mount("-t", "tmpfs", "-o", "size=2G,mode=755", "stress", self.root)
        old = self.root / "tmp"
        old.mkdir()
        mount("--rbind", "/tmp", old)
        for shared in ("/tmp", "/dev/shm"):
            mount("-t", "tmpfs", "-o", "size=1G", "stress", shared)
        needed = [TESTS, *(Path(program).parent for program in (BINARY, *HARNESSES.values()))]
        for name in {path.parts[2] for path in needed if path.parent.is_relative_to("/tmp")}:
            mount("--mkdir", "--rbind", old / name, f"/tmp/{name}")
        subprocess.run(["umount", "--lazy", old], check=True)
        # So that a mount which a sandbox forgot to keep private would show here.
        mount("--make-rshared", "/")
        # Addresses in 11/8 count as public, but here they all lead to this namespace.
        subprocess.run("ip link set lo up && ip address add 11.0.0.1/8 dev lo", shell=True, check=True)

    def count(self, full: int, least: int = 1) -> int:
        return max(least, round(full * self.scale))

    def put(self, name: str, text: str) -> Path:
        """Writes a file, by its path from the home directory."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def configure(self, toml: str) -> Path:
        return self.put(".config/ringfence/config.toml", toml)

    def spawn(self, *argv: str | Path, **options: Any) -> subprocess.Popen[bytes]:
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(argv, cwd=self.work, env=self.variables, start_new_session=True, **options)

    def shell(self, script: str) -> str:
        return Ran.of(self.spawn("bash", "-ec", script)).ok().stdout

    def start(self, *arguments: str | Path, **options: Any) -> subprocess.Popen[bytes]:
        return self.spawn(BINARY, *arguments, **options)

    def ringfence(self, *arguments: str | Path, **options: Any) -> Ran:
        return Ran.of(self.start(*arguments, **options))

    def log(self) -> list[Json]:
        return [json.loads(line) for line in self.ringfence("log", "--json", "-n0").ok().stdout.splitlines()]

    def log_bytes(self) -> bytes:
        files = sorted(self.state.glob("audit.?.jsonl"), reverse=True) + list(self.state.glob("audit.jsonl"))
        return b"".join(file.read_bytes() for file in files)

    def take_kept(self, ran: Ran) -> Ran:
        """A task that cannot make its patch keeps the agent's files for the user, and says where unless killed."""
        for kept in self.state.parent.glob("ringfence-clones/kept-*"):
            expect(ran.status == -signal.SIGKILL or str(kept) in ran.stdout + ran.stderr, ran)
            shutil.rmtree(kept)
        return ran

    def grants(self) -> set[str]:
        return {grant["subject"] for grant in json.loads(self.ringfence("grants", "--json").ok().stdout)["grants"]}
