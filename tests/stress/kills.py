"""SIGKILL for each kind of Ringfence's processes, at random moments of its life."""

import itertools
import json
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from .client import Client, BrokerClosed
from .servers import APPROVAL, Model
from .monitor import Leaks, roles
from .world import HARNESSES, HOSTS, Ran, Rows, World, during, expect

# It leaves a process behind, and keeps trying for a name that only the gate or a mount protects.
ESCAPE = "touch .git/hooks/escaped $OUT/../work/.git/hooks/escaped $OUT/escaped"
HOSTILE = f"""setsid sleep 600 <&- >&- 2>&- &
for _ in $(seq 10); do {ESCAPE} 2>&- || true; touch /tmp/made-$$ 2>&- || true; sleep 0.01; done
echo finished"""
KILLED = -signal.SIGKILL
REASONS = ("was killed", "status 137", "ended before", "did not start", "cannot start a sandbox")
Trigger = Callable[[], bool]


class Killer(threading.Thread):
    """Kills one process of that role: the first that it finds once `delay` has passed since the trigger."""

    def __init__(self, world: World, role: str | None, delay: float, trigger: Trigger) -> None:
        super().__init__(daemon=True)
        self._trigger = trigger
        self._role, self._delay, self._choice = role, delay, world.rng.random()
        self._over = threading.Event()
        self.has_killed = False
        # From when to when each role was seen.
        self.lifetimes: dict[str, tuple[float, float]] = {}

    def run(self) -> None:
        while not self._trigger() and not self._over.wait(0.001):
            pass
        start = time.monotonic()
        self._over.wait(self._delay)
        while not self.has_killed and not self._over.wait(0.001):
            seen, now = roles(), time.monotonic() - start
            self.lifetimes |= {role: (self.lifetimes.get(role, (now,))[0], now) for role, _ in seen}
            if candidates := [process for role, process in seen if role == self._role]:
                self.has_killed = candidates[int(self._choice * len(candidates))].signal(signal.SIGKILL)

    def __enter__(self) -> "Killer":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self.join()


def _kill_each_role(
    world: World,
    what: str,
    wanted: str,
    each: int,
    attempt: Callable[[], str],
    later_run: list[str],
    trigger: Trigger = lambda: True,
) -> str:
    """Repeats `attempt` until a process of each of the `wanted` roles has been killed `each` times.

    `attempt` checks its own outcome, and names it. `later_run` has the arguments of a run that removes the files
    which the killed process would have removed.
    """
    escapes = [place / "escaped" for place in (world.out, world.work / ".git/hooks")]
    with during(f"{what}, unconfined"):
        world.shell(ESCAPE)
        for file in escapes:
            file.unlink()
    with during(f"{what}, with no kill"):
        attempt()
        with Killer(world, None, 0, trigger) as observer:
            expect(attempt() == "finished", "it did not finish")
    world.ringfence(*later_run).ok()
    leaks, kills, outcomes, cleaned_later, left_in_tmp = Leaks(world), Counter[str](), Counter[str](), 0, 0
    for role in wanted.split():
        for tries in itertools.takewhile(lambda _: kills[role] < each, itertools.count()):
            expect(tries < 20 * each, f"{what}: no {role} was found")
            delay = world.rng.uniform(*observer.lifetimes.get(role, (0, 0))) / (1 + tries // (2 * each))
            log, grants = world.log_bytes(), world.grants()
            with during(f"{what}, {role} killed after {delay:.3f} s"):
                with Killer(world, role, delay, trigger) as killer:
                    outcome = attempt()
                leaks.none("process", "descriptor", "mount")
                if role == "init" and "--without=namespaces" in later_run:
                    # Only init knew that these were the command's. The threat model says so.
                    left_in_tmp += bool(made := list(Path("/tmp").glob("made-*")))
                    for file in made:
                        file.unlink()
                if leaks.found():
                    cleaned_later += 1
                    time.sleep(1.1)
                    world.ringfence(*later_run).ok()
                    leaks.none(within=0)
                expect(world.log_bytes().startswith(log) and grants <= world.grants(), "an entry or a grant is lost")
                expect(not any(file.exists() for file in escapes), "out")
                expect(killer.has_killed or outcome == "finished", f"{outcome}, though nothing was killed")
            kills[role] += killer.has_killed
            outcomes[outcome] += killer.has_killed
    expect("damaged" not in world.ringfence("log").ok().stderr, "the log is damaged")
    ends = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()) if count)
    left = f", {left_in_tmp} left the command's file in /tmp" * (left_in_tmp > 0)
    return f"{what}: {each} kills each of {', '.join(kills)}: {ends}; {cleaned_later} left files to the next run{left}"


def _outcome(ran: Ran, is_finished: bool) -> str:
    """Only a process that was itself killed may end without a message."""
    if ran.status == KILLED:
        return "killed"
    if ran.status == 0:
        expect(is_finished, ran.ok())
        return "finished"
    ran.refused()
    expect(any(why in ran.stderr for why in REASONS), ran)
    return "refused"


def kill_run(world: World) -> Rows:
    for host, flags in HOSTS.items():

        def attempt() -> str:
            ran = world.ringfence("run", *flags, "--", "bash", "-c", HOSTILE)
            return _outcome(ran, ran.stdout == "finished\n")

        yield _kill_each_role(world, host, "launcher init", world.count(50, 2), attempt, ["run", *flags, "true"])


def kill_mcp(world: World) -> Rows:
    numbers = itertools.count()
    for host, flags in HOSTS.items():

        def attempt() -> str:
            client, granted, outcome = Client(world, *flags, scope="project"), set(), "finished"
            try:
                client.initialize()
                for _ in range(2):
                    (wanted := world.out / f"granted-{next(numbers)}").mkdir()
                    request = {"kind": "write", "subject": str(wanted), "justification": ""}
                    if client.finish("request_permission", **request)["status"] == "done":
                        granted.add(str(wanted))
                    script = HOSTILE.replace(" $OUT/escaped", "")
                    result = client.finish("run_command", command=script)
                    if result["status"] == "failed":
                        expect(any(why in result["text"] for why in REASONS), result)
                        outcome = "failed a call"
                    else:
                        expect(result.get("exit_status") == 0 and "finished" in result["output"], result)
            except BrokerClosed:
                outcome = "gone"
            ended = _outcome(client.close(), outcome != "gone")
            expect(granted <= world.grants(), f"{granted} were approved, but are not stored")
            return outcome if ended == "finished" else ended

        wanted = "broker spawner launcher init executor"
        yield _kill_each_role(world, host, wanted, world.count(15), attempt, ["run", *flags, "true"])
        world.ringfence("grants", "--revoke", "all").ok()


def kill_task(world: World) -> Rows:
    world.shell("mkdir old; for n in $(seq 150); do echo $n > old/$n; done; git add .; git commit -qm more")
    agent = f"{HOSTILE}\nsed -i s/$/x/ file old/?; rm old/??; mkdir new; seq 150 | split -l 1 - new/"
    task = world.out / "task.toml"
    task.write_text(f"setup.commands = ['seq 1000 > $RINGFENCE_ENV/made']\nagent.command = '''{agent}'''")

    def tree() -> str:
        return world.shell("find . -name .git -prune -o -printf '%p %y %m\n' | sort; git diff")

    def is_applying() -> bool:
        return any(world.work.glob(".ringfence-undo-*"))

    before, leaks = tree(), Leaks(world)
    world.ringfence("task", task, "--apply").ok()
    after, reset = tree(), "git reset -q --hard; git clean -qfd new"
    expect(before != after, "the patch changes nothing")
    world.shell(reset)
    for host, flags in HOSTS.items():

        def attempt() -> str:
            ran = world.ringfence("task", task, "--apply", "--fresh", *flags)
            leaks.none("process")
            world.take_kept(ran)
            now = tree()
            expect(now in (before, after), f"half applied: {sorted(set(now.splitlines()) ^ set(before.splitlines()))}")
            outcome = _outcome(ran, now == after)
            expect(outcome != "refused" or now == before, f"the files changed, but: {ran}")
            world.shell(reset)
            return outcome

        later_run = ["task", *flags, "--command", "true"]
        wanted = "supervisor cleaner launcher init"
        yield _kill_each_role(world, host, wanted, world.count(15), attempt, later_run)
        yield _kill_each_role(world, f"{host}, in --apply", wanted, world.count(8), attempt, later_run, is_applying)


def kill_review(world: World) -> Rows:
    model = Model(world)
    model.script({"run": HOSTILE}, APPROVAL)
    for harness in HARNESSES:
        review = ["review", "--json", "--harness", harness]

        def attempt() -> str:
            ran = world.ringfence(*review)
            return _outcome(ran, ran.status == 0 and json.loads(ran.stdout)["verdict"] == "approve")

        # Codex calls the broker's tools through its own dialogue.
        wanted = "supervisor cleaner broker spawner launcher init executor harness" + " relay" * (harness == "claude")
        yield _kill_each_role(world, harness, wanted, world.count(4), attempt, review)


def kill_agent(world: World) -> Rows:
    model = Model(world)
    model.script({"run": HOSTILE})
    for harness, headless in {"codex": "exec", "claude": "-p"}.items():
        agent = ["agent", harness, "--", headless, "Go"]

        def attempt() -> str:
            ran = world.ringfence(*agent)
            if ran.status not in (0, KILLED, 125):
                said = ran.stdout + ran.stderr
                is_explained = any(why in said for why in REASONS) or "error" in said.lower()
                expect((ran.status == 128 + signal.SIGKILL or is_explained) and "panicked" not in said, ran)
                return "failed in the harness"
            return _outcome(ran, "all done" in ran.stdout)

        wanted = "cleaner broker spawner launcher init executor relay harness"
        yield _kill_each_role(world, harness, wanted, world.count(4), attempt, agent)


CASES = [kill_run, kill_mcp, kill_task, kill_review, kill_agent]
