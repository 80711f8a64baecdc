"""A model server, a resolver or a harness that stalls, or talks nonsense."""

import json
import signal
import time
from collections.abc import Callable

from .servers import APPROVAL, BAD_ANSWERS, BAD_REPLIES, Model, Resolver
from .monitor import Leaks, PeakMemory, Process, roles
from .world import HARNESSES, MIB, TIMEOUT, Ran, Rows, World, during, eventually, expect

# How much longer than its time-out a run may take.
SLACK = 20
# A harness's line is read whole, up to 64 MiB.
WITH_LONGEST_LINE = 160 * MIB


def _reviewed_by(world: World, back_end: str, seconds: int) -> None:
    settings = "approval_policy = 'on-request'\napprovals_reviewer = 'auto_review'"
    world.configure(f"{settings}\n[auto_review]\ntimeout = {seconds}\n{back_end}")


def _touch(world: World, seconds: float) -> tuple[Ran, bool]:
    """Asks the reviewer for a write outside. Returns whether it was made."""
    (target := world.out / "wanted").unlink(missing_ok=True)
    return Ran.of(world.start("run", "--", "touch", target), seconds), target.exists()


def _review_fails(world: World, seconds: int) -> None:
    ran, is_made = _touch(world, seconds + SLACK)
    expect(not is_made and ran.status == 1 and "the review failed: " in ran.stderr and "\x1b" not in ran.stderr, ran)
    answer = [entry for entry in world.log() if entry["event"] == "answer"][-1]
    expect(not answer["allowed"] and "the review failed" in answer["why"], answer)


def _timed(action: Callable[[], object]) -> int:
    """A time-out that leaves room for `action`, as fast as this machine is now."""
    start = time.monotonic()
    action()
    return 2 + int(3 * (time.monotonic() - start))


def _some(world: World, faults: list[str]) -> list[str]:
    return world.rng.sample(faults, world.count(len(faults), 3))


def reviewer(world: World) -> Rows:
    model = Model(world)
    back_ends = {"the API": f"model = 'm'\nbase_url = '{model.url}'"}
    for name, back_end in (back_ends | {name: f"harness = '{name}'" for name in HARNESSES}).items():
        model.fault = None
        _reviewed_by(world, back_end, TIMEOUT)
        _touch(world, TIMEOUT)
        seconds = _timed(lambda: expect(_touch(world, TIMEOUT)[1], f"{name}: a sound reply did not allow"))
        _reviewed_by(world, back_end, seconds)
        leaks, faults = Leaks(world), _some(world, list(BAD_REPLIES))
        with PeakMemory() as peaks:
            for model.fault in faults:
                with during(f"{name}, {model.fault}"):
                    asked = model.requests
                    _review_fails(world, seconds)
                    expect(model.requests > asked, "the model was not asked")
                    leaks.none()
        yield f"through {name}: {len(faults)} kinds of bad reply each denied, with the reason; {peaks.bounded('init')}"


def _review(world: World, harness: str, seconds: int, act: Callable[[], object] = lambda: None) -> Ran:
    child = world.start("review", "--json", "--harness", harness, f"--timeout={seconds}s")
    act()
    return Ran.of(child, seconds + SLACK)


def _has_no_verdict(world: World, ran: Ran) -> None:
    verdict = json.loads(ran.refused().stdout)
    expect(verdict["verdict"] is None and verdict["error"] and "\x1b" not in ran.stderr, ran)
    expect(world.log()[-1]["event"] == "review", "the review is not logged")


def _review_timeout(world: World, harness: str) -> int:
    """A time-out that fits a sound review. The first review is not timed, because it also runs the probe."""
    _review(world, harness, TIMEOUT).ok()
    return _timed(lambda: _review(world, harness, TIMEOUT).ok())


def model(world: World) -> Rows:
    model = Model(world)
    for harness in HARNESSES:
        model.fault = None
        seconds, faults = _review_timeout(world, harness), _some(world, list(BAD_REPLIES))
        leaks = Leaks(world)
        with PeakMemory() as peaks:
            for model.fault in faults:
                with during(f"{harness}, {model.fault}"):
                    asked = model.requests
                    _has_no_verdict(world, _review(world, harness, seconds))
                    expect(model.requests > asked, "the model was not asked")
                    leaks.none()
        memory = peaks.bounded("supervisor", "broker")
        yield f"{harness}: {len(faults)} kinds of bad reply each left a review without a verdict; {memory}"


def resolver(world: World) -> Rows:
    Model(world)
    names, leaks = Resolver(world), Leaks(world)
    run = ["run", "--allow-host", "**.allowed.test", "--"]
    curl = ["curl", "-sS", "--fail-with-body", "http://www.allowed.test"]
    expect(world.ringfence(*run, *curl).ok().stdout == "hello" and names.requests == 1, "the control was not served")
    faults = _some(world, list(BAD_ANSWERS))
    for names.fault in faults:
        with during(names.fault):
            asked = names.questions
            # One client knows of the proxy, and one does not.
            told, untold = world.start(*run, *curl), world.start(*run, *curl, "--noproxy", "*")
            for ran in (Ran.of(child, 15 + SLACK) for child in (told, untold)):
                is_explained = any(why in ran.stdout + ran.stderr for why in ("cannot resolve", "ringfence: denied"))
                expect(ran.status not in (0, 125) and is_explained, ran)
            expect(names.requests == 1 and names.questions > asked, f"{names.requests} requests")
            leaks.none(within=0)
    yield f"proxy: {len(faults)} kinds of bad answer each refused the connection, with the reason"

    names.fault, count = "silence", world.count(1200, 100)
    many_requests = f"curl -sZ --parallel-immediate --parallel-max 300 --max-time 2 'http://h[1-{count}].allowed.test'"
    with PeakMemory() as peaks:
        child = world.start(*run, "sh", "-c", f"{many_requests}; echo over")
        expect(child.stdout and child.stdout.readline() == b"over\n", "the command did not end")
        Ran.of(child, SLACK).ok()
    leaks.none(within=0)
    yield f"proxy: {count:,} look-ups that never end did not hold up the exit; {peaks.bounded('launcher')}"

    _reviewed_by(world, "model = 'm'\nbase_url = 'http://model.test'", 3)
    leaks = Leaks(world)
    _review_fails(world, 3)
    leaks.none(within=0)
    yield "auto-review: a look-up that never ends denied in time"


def _harness() -> Process:
    found: list[Process] = []

    def look() -> bool:
        found[:] = [process for role, process in roles() if role == "harness"]
        return bool(found)

    expect(eventually(look), "no harness started")
    return found[0]


def _write_as(harness: Process, *pieces: bytes) -> None:
    """Writes to the harness's own output."""
    with open(f"/proc/{harness.pid}/fd/1", "wb", buffering=0) as output:
        try:
            for piece in pieces:
                output.write(piece)
        except BrokenPipeError:
            pass


def harness(world: World) -> Rows:
    model, rng = Model(world), world.rng
    shapes = [{"type": "result"}, {"method": "turn/completed", "params": 7}, {"id": 1, "result": []}, {"error": 1}]
    nonsense: dict[str, Callable[[], list[bytes]]] = {
        "a stall": lambda: [],
        "noise": lambda: [rng.randbytes(MIB)],
        "an endless line": lambda: [b"x" * MIB] * 256,
        "a flood of messages": lambda: [b'{"type": "unknown", "method": "unknown"}\n' * 1000] * 100,
        "deep nesting": lambda: [b'{"a":' * 100_000 + b"\n"],
        "messages of the wrong shape": lambda: [json.dumps(shape).encode() + b"\n" for shape in shapes],
    }
    for name in HARNESSES:
        model.script(APPROVAL)
        seconds, faults = _review_timeout(world, name), _some(world, list(nonsense))
        leaks = Leaks(world)
        model.script({"stall": TIMEOUT})
        with PeakMemory() as peaks:
            for fault in faults:

                def take_over(asked: int = model.requests) -> None:
                    expect(eventually(lambda: model.requests > asked), "the model was not asked")
                    (process := _harness()).signal(signal.SIGSTOP)
                    _write_as(process, *nonsense[fault]())

                with during(f"{name}, {fault}"):
                    _has_no_verdict(world, _review(world, name, seconds, take_over))
                    leaks.none()
        memory = peaks.bounded("supervisor", "broker", limit=WITH_LONGEST_LINE)
        yield f"{name}: {len(faults)} kinds of nonsense each left a review without a verdict; {memory}"

        def stop_all() -> bool:
            for role, process in roles():
                if role == "harness":
                    process.signal(signal.SIGSTOP)
            return child.poll() is not None

        with during(f"{name}, stopped as it starts"):
            # Codex is then started once beforehand, to list its models.
            for catalog in world.state.glob("codex/catalog-*"):
                catalog.unlink()
            child = world.start("review", "--json", "--harness", name, f"--timeout={seconds}s")
            expect(eventually(stop_all, seconds + 60 + SLACK), "the review hangs")
            _has_no_verdict(world, Ran.of(child))
            leaks.none()
        yield f"{name}: one that stalls as it starts left a review without a verdict"


CASES = [reviewer, model, resolver, harness]
