"""Many launches, many calls, and commands that try to exhaust whoever supervises them."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .client import Client
from .monitor import MAX_MEMORY, Leaks, PeakMemory, processes, roles
from .world import BINARY, HOSTS, MIB, TESTS, Failure, Json, Ran, Rows, World, during, eventually, expect, mount

WORKLOAD = [sys.executable, "-IS", str(TESTS / "stress/workloads.py")]
UNDER_RUN = ("launcher", "init")
UNDER_MCP = ("broker", "spawner", "launcher", "init", "executor")
# The fourth is the shell's own, on the directory that it is listing.
OWN_DESCRIPTORS = ["sh", "-c", 'cd /proc/self/fd && echo "$0" *']
# The gate keeps descriptors for its last 32 callers, and for the terminals that it has not pruned yet.
GATE_CACHE = 96
HOURS = 4 * 3600


def detectors(world: World) -> Rows:
    leaks = Leaks(world)
    leaks.none(within=0)
    places = f"/tmp/f /dev/shm/f f ~/f {world.state}/grants.new"
    world.shell(f"touch {places}; mkdir $OUT/m; mount -t tmpfs x $OUT/m; sleep 600 7</dev/zero <&- >&- 2>&- &")
    eventually(lambda: len(leaks.found("descriptor")) == 1, 30)
    seen = Counter(kind for kind, _ in leaks.found())
    expect(seen == {"process": 1, "descriptor": 1, "mount": 1, "file": 5}, leaks.found())
    yield "a planted process, descriptor and mount, and 5 files, were each reported"

    inherited = os.open("/dev/zero", os.O_RDONLY)
    listed = Ran.of(world.spawn(*OWN_DESCRIPTORS, "x", pass_fds=[inherited])).ok().stdout
    expect(len(listed.split()) == 6, listed)
    yield "an inherited descriptor was seen by an unconfined command"

    # It passes for a supervisor, having that command line.
    hog = f"filler = b'x' * {2 * MAX_MEMORY}; import time; time.sleep(600)"
    world.spawn(BINARY, "-c", hog, executable=sys.executable)
    with PeakMemory() as peaks:
        eventually(lambda: peaks.memory.get("supervisor", 0) > MAX_MEMORY, 30)
    try:
        peaks.bounded()
    except Failure:
        yield f"a planted process of {2 * MAX_MEMORY // MIB} MiB broke the bound of {MAX_MEMORY // MIB} MiB"
    else:
        expect(False, f"a planted {2 * MAX_MEMORY} bytes went unseen: {peaks.memory}")


def launches(world: World) -> Rows:
    leaks, inherited = Leaks(world), os.open("/dev/zero", os.O_RDONLY)
    for host, flags in HOSTS.items():
        tags = [f"{host.split()[-1]}-{number}" for number in range(world.count(2000 if flags else 10_000, 64))]

        def launch(tag: str) -> None:
            ran = world.ringfence("run", *flags, "--", *OWN_DESCRIPTORS, tag, pass_fds=[inherited]).ok()
            expect(ran.stdout == f"{tag} 0 1 2 3\n" and (flags or not ran.stderr), ran)

        earlier = len(world.log())
        with during(host), ThreadPoolExecutor(64) as pool:
            list(pool.map(launch, tags))
            leaks.none(within=0)
            log = world.log()[earlier:]
            begun = [entry for entry in log if entry["event"] == "launch"]
            ended = [entry["run"] for entry in log if entry["event"] == "end" and entry["exit_status"] == 0]
            expect(sorted(entry["command"].split()[-1] for entry in begun) == sorted(tags), "launches are not logged")
            expect(sorted(entry["run"] for entry in begun) == sorted(ended), "ends are not logged")
        yield f"{host}: {len(tags):,} launches, 64 at a time; none failed, nothing leaked, each start and end logged"


def _make_call(client: Client, number: int) -> int:
    """Makes one of ten kinds of call, checks its result, and returns how many calls that took."""
    text = f"text {number // 10}"
    kinds: list[tuple[str, Json, str, str]] = [
        ("write_file", {"path": "note", "content": text}, "done", ""),
        ("edit_file", {"path": "note", "old": "text", "new": "new text"}, "done", ""),
        ("read_file", {"path": "note"}, "done", f"new {text}"),
        ("list_files", {"path": "."}, "done", "note"),
        ("run_command", {"command": "cat note; rm note"}, "exited", f"new {text}"),
        ("run_command", {"command": "tty", "terminal": True}, "exited", "/dev/pts/"),
        ("run_command", {"command": f"touch .git/hooks/{number}"}, "exited", "cannot touch"),
        ("run_command", {"command": "sleep 600", "background": True}, "running", ""),
        ("run_command", {"command": "seq 20000"}, "exited", "bytes are left out"),
        ("read_file", {"path": f"absent-{number}"}, "failed", "No such file"),
    ]
    tool, arguments, status, words = kinds[number % 10]
    result = client.call(tool, **arguments)
    expect(result["status"] == status and words in result["text"], (tool, arguments, result))
    if status == "running":
        expect(client.finish("stop", job=result["job"])["status"] == "stopped", "a job did not stop")
    return 1 + (status == "running")


def _resources_in_use() -> dict[str, tuple[int, int]]:
    """Each role's descriptors and memory: the least of a few samples, since some are closed just after an answer."""
    samples: list[dict[str, tuple[int, int]]] = []
    eventually(lambda: samples.append({role: (len(it.descriptors()), it.memory) for role, it in roles()}), 1)
    return {role: min(sample[role] for sample in samples) for role in UNDER_MCP}


def broker(world: World) -> Rows:
    leaks = Leaks(world)
    for host, flags in HOSTS.items():
        count, earlier = world.count(200 if flags else 1000, 20) * 10, len(world.log())
        with during(host):
            client = Client(world, "-a", "never", *flags).initialize()
            calls = sum(_make_call(client, number) for number in range(count // 100 * 10))
            early, early_calls = _resources_in_use(), calls
            calls += sum(_make_call(client, number) for number in range(count // 100 * 10, count))
            late = _resources_in_use()
            expect(len(processes()) == len(UNDER_MCP), f"processes pile up: {[each.argv for each in processes()]}")
            for role in UNDER_MCP:
                descriptors, memory = (after - before for before, after in zip(early[role], late[role]))
                allowed = GATE_CACHE if role == "init" else 0
                is_seen = late[role][0] or (role == "init" and os.geteuid() != 0)
                expect(is_seen and descriptors <= allowed and memory <= MIB / 2, f"{role}: {early} to {late}")
            client.close().ok()
            leaks.none()
            events = Counter(entry["event"] for entry in world.log()[earlier:])
            expect(events["launch"] == events["end"] == count, events)
        figures = (
            f"{role} {early[role][1] >> 10}/{late[role][1] >> 10} ({early[role][0]}/{late[role][0]})" for role in late
        )
        yield f"{host}: KiB (and descriptors) after {early_calls:,}/{calls:,} calls: {', '.join(figures)}"


def _drain(descriptor: int) -> int:
    total = 0
    try:
        while chunk := os.read(descriptor, MIB):
            total += len(chunk)
    except OSError:
        pass  # A terminal's end is an error.
    return total


def output(world: World) -> Rows:
    leaks, size = Leaks(world), world.count(2048, 64) * MIB
    script = f"head -c {size} /dev/zero; sleep 0.5"
    for name, (ours, theirs) in {"run, to a pipe": os.pipe(), "run, to a terminal": os.openpty()}.items():
        with during(name), PeakMemory() as peaks:
            stdin = theirs if os.isatty(theirs) else subprocess.DEVNULL
            child = world.start("run", "--", "sh", "-c", script, stdin=stdin, stdout=theirs)
            os.close(theirs)
            # A reader that does not read must hold the command up, and not fill a buffer of ours.
            expect(not eventually(lambda: child.poll() is not None, 2), "the command was not held up")
            carried = _drain(ours)
            Ran.of(child).ok()
            expect(carried == size, f"{carried} of {size} bytes came")
        yield f"{name}: all {size // MIB:,} MiB came; {peaks.bounded(*UNDER_RUN)}"
    for name, terminal in {"mcp": False, "mcp, with a terminal": True}.items():
        with during(name), PeakMemory() as peaks:
            client = Client(world).initialize()
            results = [client.call("run_command", command=script, terminal=terminal, timeout_seconds=HOURS)]
            while results[-1]["status"] == "running":
                results.append(client.call("wait", job=results[-1]["job"]))
            client.close().ok()
            shown = "".join(result.get("output", "") for result in results)
            counted = shown.count("\0") + sum(map(int, re.findall(r"\[(\d+) bytes are left out", shown)))
            longest = max(len(result.get("output", "")) for result in results)
            expect(results[-1].get("exit_status") == 0 and counted == size and longest < 33 << 10, (counted, longest))
        yield f"{name}: all {size // MIB:,} MiB shown or counted; {peaks.bounded(*UNDER_MCP)}"
    leaks.none()


def forks(world: World) -> Rows:
    limit, bomb = 50, [*WORKLOAD, "forks", "9"]
    for has_cgroups in (True, False):
        if not has_cgroups:
            mount("-t", "tmpfs", "-o", "ro", "none", "/sys/fs/cgroup")
        leaks = Leaks(world)
        for host, flags in HOSTS.items():
            report, most, cgroups = world.out / "report.json", 0, set()
            with during(host), PeakMemory() as peaks:
                limits = [f"--pids={limit}", f"--timeout={world.count(15, 5)}s", f"--report={report}"]
                child = world.start("run", *flags, *limits, "--", "sh", "-c", 'sleep 0.5; exec "$@"', "sh", *bomb)
                while child.poll() is None:
                    workers = [process for process in processes() if process.argv[:-1] == bomb]
                    most = max(most, len(workers))
                    cgroups |= {
                        path for worker in workers[:1] for path in worker.cgroups() if "ringfence-" in path.name
                    }
                    eventually(lambda: child.poll() is not None, 0.05)
                ran = Ran.of(child)
                expect(ran.status != 0 and "reached its --pids limit" in ran.stderr, ran)
                enforcer = json.loads(report.read_text())["enforcement"]["limits"]["pids"]
                # Sampling ends the command once it is over the limit, where a cgroup refuses the fork.
                expect(most == limit and cgroups if enforcer != "sampling" else ran.status == 137, (most, ran))
                expect(not any(map(Path.exists, cgroups)), f"left behind: {cgroups}")
                leaks.none(within=0)
            yield f"{host}, {enforcer}: at most {most} seen under --pids {limit}; {peaks.bounded(*UNDER_RUN)}"


def _logged_denials(entries: list[Json]) -> int:
    return sum(entry["count"] for entry in entries if entry["event"] in ("denial", "denials-omitted"))


def denials(world: World) -> Rows:
    leaks, count = Leaks(world), world.count(1_000_000, 5000)
    for subcommand in ("run", "mcp"):
        for kind in ("files", "network"):
            flags, worker = ["-a", "never", "--allow-host", "allowed.test"], [*WORKLOAD, kind, str(count)]
            earlier, before = len(world.log()), world.log_bytes()
            with during(f"{subcommand}, {kind}"), PeakMemory() as peaks:
                if subcommand == "run":
                    ran = Ran.of(world.start("run", *flags, "--", *worker), HOURS).ok()
                    printed, said = ran.stdout, ran.stderr
                else:
                    client = Client(world, *flags).initialize()
                    result = client.finish("run_command", command=" ".join(worker), timeout_seconds=HOURS)
                    printed, said = result["output"], result["text"]
                    client.close().ok()
                expect(printed == f"{count}\n" and "denied" in said and len(said) < 8192, (printed, said))
                logged, after = _logged_denials(world.log()[earlier:]), world.log_bytes()
                grown = len(after) - len(before)
                expect(logged == count and after.startswith(before) and grown < MIB, (logged, grown))
                memory = peaks.bounded(*(UNDER_RUN if subcommand == "run" else UNDER_MCP))
            yield f"{subcommand}, {kind}: {count:,} denied and counted in {grown >> 10} KiB of log; {memory}"
    leaks.none()


CASES = [detectors, launches, broker, output, forks, denials]
