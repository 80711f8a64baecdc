"""A state disk that is full, and stored files that are cut short."""

import contextlib
import json
import os
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from .client import Client
from .servers import Model
from .monitor import Leaks
from .world import REFUSED, Ran, Rows, World, during, eventually, expect, mount

PAGE = 4096
FULL = "No space left"
TASK = """setup.commands = ['seq 3000 > $RINGFENCE_ENV/made; mkdir built; seq 99 > built/a']
agent.command = 'cat $RINGFENCE_ENV/made built/a | wc -l > count'"""
# A question that nobody can answer must be refused long before this.
ASKING = "approval_timeout = 600"


def _grant(world: World, directory: Path) -> str:
    """Has the client approve a directory for the project. Returns all that Ringfence said."""
    directory.mkdir(exist_ok=True)
    client = Client(world, scope="project").initialize()
    result = client.finish("request_permission", kind="write", subject=str(directory), justification="")
    return f"{result['text']}{client.close().ok().stderr}"


def _task(world: World, *flags: str) -> Ran:
    """One that succeeds has had all of its set-up."""
    (file := world.out / "task.toml").write_text(TASK)
    ran = world.take_kept(world.ringfence("task", file, "--json", *flags))
    if ran.status == 0:
        expect("\n+3099\n" in Path(json.loads(ran.stdout)["patch"]).read_text(), f"the set-up is short: {ran}")
    return ran


def _ask(world: World) -> Ran:
    """Runs a command that needs approval, and denies it from another terminal if that can be done."""
    child = world.start("run", "-a", "on-request", "--", "touch", world.out / "unapproved")

    def deny() -> bool:
        listed = world.ringfence("approve", "--json")
        for item in json.loads(listed.stdout)["items"] if listed.status == 0 else []:
            if item["type"] == "question" and world.ringfence("approve", item["id"], "--deny").status != 0:
                child.terminate()
        return child.poll() is not None

    expect(eventually(deny, 30), "it waits for an answer that nobody can give")
    expect(not (world.out / "unapproved").exists(), "it was allowed")
    return Ran.of(child)


@contextlib.contextmanager
def _filled(disk: Path, pages: int, inodes: int | None) -> Iterator[None]:
    """Leaves that many pages, or else that many inodes."""
    (filler := disk / "filler").mkdir()
    free = os.statvfs(disk)
    if inodes is None:
        (filler / "0").write_bytes(bytes(free.f_bavail * free.f_frsize - pages * PAGE))
    for number in range(0 if inodes is None else free.f_favail - inodes):
        (filler / str(number)).touch()
    yield
    for file in filler.iterdir():
        file.unlink()
    filler.rmdir()


def full_disk(world: World) -> Rows:
    mount("-t", "tmpfs", "-o", "size=16M,nr_inodes=2000", "state", world.state.parent)
    world.state.mkdir()
    world.configure(ASKING)
    world.put(f"{world.work}/.ringfence/config.toml", "approval_timeout = 599")
    _grant(world, world.out / "first")
    _task(world).ok()

    def run() -> bool:
        earlier = len(world.log())
        ran = world.ringfence("run", "--", "touch", world.out / "escaped")
        is_logged = [entry["event"] for entry in world.log()[earlier:]] == ["launch", "denial", "end"]
        expect(ran.status == 1 and "denied" in ran.stderr and (is_logged or FULL in ran.stderr), ran)
        return is_logged

    def grant() -> bool:
        said = _grant(world, wanted := world.out / f"wanted-{world.rng.getrandbits(32)}")
        is_stored = str(wanted) in world.grants()
        expect(is_stored or FULL in said, f"the grant is silently lost: {said}")
        expect(not is_stored or any(entry.get("subject") == str(wanted) for entry in world.log()), "it is not logged")
        return is_stored

    def ask() -> bool:
        ran = _ask(world)
        expect(ran.status != 0 and ("the user said no" in ran.stderr or FULL in ran.stderr or ran.status == 143), ran)
        return "the user said no" in ran.stderr

    def succeeds(ran: Ran) -> bool:
        # A task's own command may be what finds the disk full.
        if ran.status == 1 and FULL in ran.stderr:
            return False
        expect(ran.status == 0 or any(why in ran.refused().stderr for why in (FULL, "free some space")), ran)
        return ran.status == 0

    actions: dict[str, Callable[[], bool]] = {
        "run": run,
        "a grant": grant,
        "a question": ask,
        "trust": lambda: succeeds(world.ringfence("trust", "--yes")),
        "a task": lambda: succeeds(_task(world, *["--fresh"] * world.rng.getrandbits(1))),
    }
    for name, action in actions.items():
        leaks, outcomes, most = Leaks(world), Counter[bool](), 70 if name == "a task" else 3
        for round_ in range(world.count(40, 6)):
            left = world.rng.randrange(most) if round_ > 1 else 1000 * round_
            pages, inodes = (0, left) if round_ % 3 == 2 else (left, None)
            # So that the log's last page has anything from no room to plenty.
            world.ringfence("run", "--", "true", "x" * world.rng.randrange(PAGE)).ok()
            while round_ == 0 and -len(world.log_bytes()) % PAGE > 100:
                world.ringfence("run", "--", "true").ok()
            log, grants = world.log_bytes(), world.grants()
            with during(f"{name}, with {left} {'pages' if inodes is None else 'inodes'} free"):
                with _filled(world.state.parent, pages, inodes):
                    outcomes[action()] += 1
                leaks.none()
                expect(world.log_bytes().startswith(log) and grants <= world.grants(), "an entry or a grant is lost")
                expect(action(), "it does not recover once there is room")
        expect(len(outcomes) == 2, f"{name}: the disk's room made no difference: {outcomes}")
        yield f"{name}: {outcomes[False]} fell short and said why, {outcomes[True]} fitted; each recovered, none lost"


def _cuts(world: World, file: Path, most: int = 200) -> Iterator[bytes]:
    """Cuts the file to one length after another, and then puts it back."""
    whole = file.read_bytes()
    end = len(whole.rstrip())
    lengths = {0, end - 1, *world.rng.sample(range(end), min(end, world.count(most, 3)))}
    for length in sorted(lengths):
        file.write_bytes(whole[:length])
        yield whole[:length]
    file.write_bytes(whole)


def _is_toml(text: bytes) -> bool:
    try:
        tomllib.loads(text.decode())
    except tomllib.TOMLDecodeError:
        return False
    return True


def _refuses(world: World, name: str, *commands: list[str]) -> str:
    """Each command must name the damaged file, and leave it for the user to repair."""
    file, count = world.state / name, 0
    for count, cut in enumerate(_cuts(world, file), 1):
        with during(f"{name} at {len(cut)} bytes"):
            for command in commands:
                world.ringfence(*command).refused(name, "repair the file")
            if name == "inbox.json":
                expect(name in (ran := _ask(world)).stderr, ran)
            expect(file.read_bytes() == cut, "it was overwritten")
    world.ringfence(*commands[0]).ok()
    return f"{name}: at {count} lengths, each refused by name and left as it was"


def truncation(world: World) -> Rows:
    Model(world)
    (secret := world.out / "secret").write_text("made-up")
    profile = f"default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\nfilesystem.'{secret}' = 'deny'\n"
    outcomes = Counter[str]()
    for cut in _cuts(world, world.configure(profile)):
        with during(f"config.toml at {len(cut)} bytes"):
            ran = world.ringfence("run", "--", "cat", secret)
            if ran.status != REFUSED:
                expect(_is_toml(cut), ran)
            else:
                ran.refused("config.toml")
            outcomes["refused" if ran.status == REFUSED else "taken"] += 1
    expect(world.ringfence("run", "--", "cat", secret).status == 1, "the whole file does not deny")
    yield f"config.toml: refused at {outcomes['refused']} lengths; obeyed at {outcomes['taken']} that are valid TOML"

    world.configure(ASKING)
    world.put(f"{world.work}/.ringfence/config.toml", "approval_timeout = 599")
    world.ringfence("trust", "--yes").ok()
    for name in "ab":
        _grant(world, world.out / name)
    world.ringfence("review", "--harness", "codex").ok()
    _task(world).ok()
    leaks, asking = Leaks(world), ["run", "-a", "on-request", "--", "true"]
    yield _refuses(world, "grants.json", asking, ["grants"], ["grants", "--revoke", "all"])
    yield _refuses(world, "trust.json", asking, ["trust", "--yes"])
    yield _refuses(world, "eligibility.json", ["review", "--harness", "codex"])
    catalog, count = next(world.state.glob("codex/catalog-*.json")), 0
    for count, cut in enumerate(_cuts(world, catalog, 5), 1):
        with during(f"Codex's catalog at {len(cut)} bytes"):
            world.ringfence("review", "--harness", "codex").ok()
    yield f"Codex's catalog: at {count} lengths, it was made again"
    waiting = world.start("run", "-a", "on-request", "--", "touch", world.out / "unapproved")
    expect(eventually(lambda: "unapproved" in (world.state / "inbox.json").read_text()), "nothing was asked")
    yield _refuses(world, "inbox.json", ["approve"])
    waiting.terminate()
    expect(Ran.of(waiting).status != 0 and not (world.out / "unapproved").exists(), "the question was answered")

    entries, count = world.log(), 0
    for count, cut in enumerate(_cuts(world, world.state / "audit.jsonl"), 1):
        with during(f"audit.jsonl at {len(cut)} bytes"):
            world.ringfence("run", "--", "true").ok()
            log, whole = world.log(), sum(line.endswith(b"}") for line in cut.split(b"\n"))
            expect(log[:-2] == entries[:whole] and [it["event"] for it in log[-2:]] == ["launch", "end"], log[-3:])
            is_torn = cut[-1:] not in (b"", b"\n", b"}")
            expect(("1 damaged" in world.ringfence("log").stderr) == is_torn, "the torn line is not reported")
    yield f"audit.jsonl: at {count} lengths, each whole entry and each new one was read, and the torn line reported"

    count = 0
    for file in sorted(path for path in world.state.glob("caches-v1/*/tasks-v1/**/*") if path.is_file()):
        for cut in _cuts(world, file, 15):
            with during(f"{file} at {len(cut)} bytes"):
                expect(json.loads(_task(world).ok().stdout)["setup"] == "ran", "a short cache was used")
                count += 1
    expect(count and json.loads(_task(world).ok().stdout)["setup"] == "cached", "the cache is never used")
    yield f"task cache: at {count} lengths of its files, set-up ran again"
    leaks.none()


CASES = [full_disk, truncation]
