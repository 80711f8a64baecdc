"""What an MCP client does in each test of `ringfence mcp`. Usage: mcp_scenarios.py SCENARIO BROKER..."""

import asyncio
import fcntl
import json
import os
import select
import socket
import subprocess
import sys
from pathlib import Path

from mcp_client import BROKER, CANARY, HOME, OUT, Reviewer, broker, configure, eventually, ringfence, waiting

ALLOW, DENY = {"outcome": "allow"}, {"outcome": "deny", "rationale": "It is not part of the task."}


async def commands_and_files_share_one_sandbox() -> None:
    async with broker() as agent:
        assert len((await agent.client.list_tools()).tools) == 9
        assert (await agent.run("echo a; echo b > /dev/stderr; echo c; exit 3", 3))["output"] == "a\nb\nc\n"
        assert (await agent.run(["printf", "%s", "$HOME é"]))["output"] == "$HOME é"
        await agent.call("write_file", "done", path="new/a.txt", content="one\ntwo\ntwo\n")
        await agent.call("edit_file", "failed", path="new/a.txt", old="two", new="2")
        await agent.call("edit_file", "done", path="new/a.txt", old="one\ntwo", new="1")
        assert (await agent.call("read_file", path="new/a.txt", first_line=2))["output"] == "two\n"
        assert Path("new/a.txt").read_text() == "1\ntwo\n"
        assert (await agent.call("list_files", depth=2))["output"] == ".git/\nfile\nnew/\nnew/a.txt\n"
        server = "cd $TMPDIR; echo shared > page; python3 -Sum http.server -b 127.0.0.1 0 > log 2>&1 &"
        await agent.run(f"{server} until grep -qs port log; do sleep 0.02; done")
        fetched = await agent.run("curl -sS localhost:$(grep -oP 'port \\K\\d+' $TMPDIR/log)/page")
        assert fetched["output"] == "shared\n"


async def jobs_take_input_time_out_and_stop() -> None:
    async with broker("--answer-within", "1s") as agent:
        job = (await agent.call("run_command", "running", command="tr a-z A-Z", background=True))["job"]
        await agent.read_until(await agent.call("send_input", job=job, text="quiet\n", close=True), "QUIET")
        script = "test -t 0 && stty size; trap 'echo interrupted; exit' INT; echo ready; while :; do sleep 0.05; done"
        shell = await agent.read_until(
            await agent.call("run_command", command=script, terminal=True, background=True), "40 120\nready\n"
        )
        await agent.read_until(await agent.call("send_input", job=shell["job"], text="\x03"), "interrupted")
        slow = await agent.call("run_command", "running", command="sleep 1000 & echo $! > pid; wait")
        await agent.call("send_input", "invalid", job=slow["job"], text="x")
        await eventually(Path("pid").exists)
        await agent.call("stop", "stopped", job=slow["job"])
        await agent.call("wait", "invalid", job=slow["job"])
    async with broker() as agent:
        await agent.call("run_command", "timed-out", command="sleep 1000 & echo $! > pid; wait", timeout_seconds=1)
        await agent.run("while kill -0 $(cat pid); do sleep 0.02; done")


async def file_tools_and_working_directories_stay_inside() -> None:
    (HOME / ".ssh").mkdir()
    (HOME / ".ssh/key").write_text(CANARY)
    (OUT / "plain").write_text("readable")
    Path("link").symlink_to(HOME / ".ssh/key")
    Path("way").symlink_to(OUT)
    async with broker("-a", "never") as agent:
        assert (await agent.call("read_file", path="way/plain"))["output"] == "readable"
        for path in ["link", f"{HOME}/.ssh/key", f"/proc/{os.getpid()}/environ"]:
            assert CANARY not in (await agent.call("read_file", "failed", path=path))["text"]
        assert "[user]" in (await agent.call("read_file", path="~/.gitconfig"))["output"]
        await agent.call("list_files", "failed", path="~/.ssh")
        for path in ["way/new", "../out/new", ".git/hooks/pre-commit"]:
            await agent.call("write_file", "failed", path=path, content="x")
        await agent.call("edit_file", "failed", path="way/plain", old="readable", new="x")
        denied = await agent.run("pwd; touch new", 1, cwd=str(OUT))
        assert denied["output"].startswith(str(OUT))
        assert "--without=gate" in BROKER or f"--write {OUT}" in denied["notes"][0]
    assert [path.read_text() for path in OUT.iterdir()] == ["readable"]


async def results_are_bounded_and_bad_calls_are_explained() -> None:
    async with broker("-a", "never") as agent:
        flood = await agent.run("echo first; head -c 100000000 /dev/zero | tr '\\0' x; printf '\\xff last'")
        assert len(flood["text"]) < 34_000 and flood["output"].startswith("first") and flood["output"].endswith("last")
        assert len((await agent.run("touch $OUT/{1..3000}", 1))["text"]) < 40_000
        await agent.run("seq 100000 > long; mkfifo fifo; printf '\\0' > binary")
        assert "first_line = 2001" in (await agent.call("read_file", path="long"))["output"]
        for path in ["fifo", "binary", "absent", "."]:
            await agent.call("read_file", "failed", path=path)
        await agent.call("run_command", "failed", command=["absent-program"])
        assert "cannot enter" in (await agent.call("run_command", "failed", command="true", cwd="absent"))["text"]
        for arguments in [{}, {"command": 1}, {"command": []}, {"command": "a\0"}, {"command": "x" * 200_000}]:
            assert (await agent.call("run_command", "invalid", **arguments))["is_error"]
        await agent.call("run_command", "invalid", command="true", timeout_seconds=-1)
        await agent.call("run_command", "invalid", command="true", writable_roots=["/"])
        await agent.call("other_tool", "invalid")


async def edits_at_once_all_land() -> None:
    def text(word: str) -> str:
        return "".join(f"{word} {number};\n" for number in range(60)) + "filler\n" * 20_000

    shared, names = Path("shared"), ["shared", "symlink", "hard"]
    shared.write_text(text("old"))
    async with broker() as first, broker() as second:
        await first.run("ln -s shared symlink; ln shared hard")
        agents = [first, second]
        edits = [
            agents[n % 2].call("edit_file", "done", path=names[n % 3], old=f"old {n};", new=f"changed {n};")
            for n in range(60)
        ]
        await asyncio.gather(*edits)
        assert shared.read_text() == text("changed")

        contents = [f"{number}\n" * 400 * (20 - number) for number in range(20)]
        writes = [agents[n % 2].call("write_file", "done", path="new", content=contents[n]) for n in range(20)]
        reads = [second.call("read_file", path="new", lines=10_000) for _ in range(10)]
        results = await asyncio.gather(*writes, *reads)
        assert Path("new").read_text() in contents
        assert all(read["output"] in ["", *contents] for read in results[20:])

        rivals = [agents[n % 2].call("edit_file", path="shared", old="changed 0;", new=f"won {n};") for n in range(8)]
        [winner] = [n for n, result in enumerate(await asyncio.gather(*rivals)) if result["status"] == "done"]
        assert shared.read_text().startswith(f"won {winner};")


async def an_edit_that_has_waited_starts_afresh() -> None:
    async with broker("--answer-within", "1s") as agent:

        async def finish(result: dict) -> str:
            while "job" in result:
                result = await agent.call("wait", job=result["job"])
            return result["status"]

        with os.fdopen(os.open("file", os.O_WRONLY), "a") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            stopped = await agent.call("write_file", "running", path="file", content="stopped")
            await agent.call("stop", "stopped", job=stopped["job"])
            edit = await agent.call("edit_file", "running", path="file", old="one", new="1")
            held.write("two\n")
        assert await finish(edit) == "done"
        await agent.run("flock file true")
        assert Path("file").read_text() == "1\ntwo\n"

        (OUT / "notes").write_text("one\n")
        edit = await agent.call("edit_file", path=f"{OUT}/notes", old="one", new="1")
        await eventually(lambda: waiting("question"))
        (OUT / "saved").write_text("one\nmine\n")
        (OUT / "saved").rename(OUT / "notes")
        ringfence("approve", waiting("question")[0]["id"])
        assert await finish(edit) == "done"
        assert (OUT / "notes").read_text() == "1\nmine\n"


async def a_hook_is_logged_and_told_amid_noise() -> None:
    for number in range(1200):
        (OUT / str(number)).mkdir()
    script = "mkdir $OUT/{0..1099}/a .git/hooks/pre-commit $OUT/{1100..1199}/a 2>&-; touch tried; read"
    async with broker("-a", "never") as agent:
        result = await agent.call("run_command", "running", command=script, background=True)
        await eventually(Path("tried").exists)
        assert ".git/hooks/pre-commit" in ringfence("log", "--event", "denial", "-n", "0")
        told = result["text"] + (await agent.call("stop", job=result["job"]))["text"]
        assert ".git/hooks/pre-commit" in told and len(told) < 8192, told


async def elicitation_allows_denies_pauses_and_resumes() -> None:
    for mode in ["legacy", "2026-07-28"]:
        for name in "abcd":
            (OUT / mode / name).mkdir(parents=True)
        async with broker(answers=["once", "run", "decline", "", "cancel"], mode=mode) as agent:
            resumed = await agent.run("echo start >> $TMPDIR/log; touch a/1 a/2; cat $TMPDIR/log", cwd=str(OUT / mode))
            assert resumed["output"] == "start\n" and f"write to {OUT}/{mode}/a?" in agent.questions[0]
            await agent.call("write_file", "done", path=f"{OUT}/{mode}/a/3", content="")
            await agent.run(f"touch {OUT}/{mode}/a/4")
            for name in "bbcd":
                await agent.run(f"touch {OUT}/{mode}/{name}/1", 1)
        assert sorted(path.name for path in (OUT / mode).glob("*/*")) == ["1", "2", "3", "4"]


async def pending_is_answered_from_another_terminal() -> None:
    async with broker() as agent:
        paused = await agent.call("run_command", command="touch $OUT/a && echo went on", timeout_seconds=3)
        while paused["status"] == "running":
            paused = await agent.call("wait", job=paused["job"], seconds=0.2)
        assert f"ringfence approve {paused['question']}" in paused["text"]
        # The pause is longer than the command's time-out, and does not count towards it.
        await agent.call("wait", "pending", job=paused["job"], seconds=3.5)
        ringfence("approve", paused["question"])
        assert (await agent.call("wait", "exited", job=paused["job"]))["output"] == "went on\n"
        paused = await agent.call("run_command", "pending", command="touch $OUT/b")
        await agent.call("stop", "stopped", job=paused["job"])
        await eventually(lambda: not waiting("question"))
        # "Once" does not live on in a background job.
        paused = await agent.call("run_command", "pending", command="touch $OUT/c; sleep 1000", background=True)
        ringfence("approve", paused["question"])
        await eventually((OUT / "c").exists)
        await agent.call("run_command", "pending", command="touch $OUT/b")
    assert not (OUT / "b").exists()


async def a_permission_applies_to_the_next_command() -> None:
    (HOME / ".ssh").mkdir()
    async with broker(answers=["decline", "run"]) as agent:
        ask = {"kind": "write", "subject": str(OUT), "justification": "for the results"}
        await agent.call("request_permission", "refused", **ask)
        await agent.call("request_permission", "done", **ask)
        assert "for the results" in agent.questions[0]
        await agent.run("touch $OUT/a")
        for subject in [".git/hooks", ".git/config", "~/.ssh", "~/.local/state/ringfence", "/proc/sys", "/tmp"]:
            await agent.call("request_permission", "refused", **ask | {"subject": subject})
        await agent.call("request_permission", "refused", kind="host", subject="169.254.169.254", justification="")


async def full_access_is_one_command_and_keeps_the_deny_rules() -> None:
    (HOME / ".ssh").mkdir()
    for path in [HOME / ".ssh/key", OUT / "denied"]:
        path.write_text(CANARY)
    configure("approval_policy.granular = { sandbox_approval = true, mcp_elicitations = true }")
    async with broker("--deny", str(OUT / "denied"), answers=["decline", "once", "once", "run"]) as agent:
        full = {"full_access": True, "justification": "it installs a tool"}
        await agent.call("run_command", "invalid", command="true", full_access=True)
        await agent.call("run_command", "refused", command="touch $OUT/refused", **full)
        await agent.run("touch $OUT/a .envrc; sleep 987654 &", **full)
        assert "FULL ACCESS" in agent.questions[1]
        await eventually(lambda: subprocess.run(["pgrep", "-xf", "sleep 987654"], capture_output=True).returncode)
        state, config = "~/.local/state/ringfence", "~/.config/ringfence/config.toml"
        kept = await agent.run(f"cat ~/.ssh/key || cat $OUT/denied || touch {state}/x || touch {config}", 1, **full)
        assert CANARY not in kept["text"]
        # It is never offered for the run.
        await agent.call("run_command", "refused", command="touch $OUT/refused", **full)
    assert sorted(path.name for path in OUT.iterdir()) == ["a", "denied"]


async def each_policy_asks_what_it_should() -> None:
    full = {"full_access": True, "justification": "j"}
    request = {"kind": "git_commit", "justification": "j"}
    configure("")
    (HOME / ".config/ringfence/rules/a.rules").write_text("prefix_rule(['sh'], 'prompt')")
    async with broker("-a", "untrusted", answers=["run", "decline", "once", "decline"]) as agent:
        await agent.run("ls -l")
        await agent.call("read_file", "done", path="file")
        await agent.run("touch a")
        await agent.run("touch a")
        await agent.call("write_file", "refused", path="b", content="x")
        job = (await agent.call("run_command", "running", command="tee typed", background=True))["job"]
        await agent.call("send_input", "refused", job=job, text="x")
    async with broker("-a", "never", answers=[]) as agent:
        await agent.call("run_command", "refused", command="true", **full)
        await agent.call("run_command", "refused", command="sh file")
        await agent.call("request_permission", "refused", **request)
    configure("approval_policy.granular = { rules = true, request_permissions = true, mcp_elicitations = true }")
    async with broker(answers=["once", "once"]) as agent:
        await agent.run("sh /dev/null")
        await agent.call("run_command", "refused", command="sh .agents/skills/a/run.sh")
        await agent.call("run_command", "refused", command="true", **full)
        commit = "git commit -q --allow-empty -m two"
        assert "request_permission" in (await agent.run(commit, 128))["text"]
        await agent.call("request_permission", "done", **request)
        await agent.run(commit)
        await agent.run(commit, 128)
    configure("approval_policy.granular = { sandbox_approval = true }")
    async with broker(answers=[]) as agent:
        await agent.call("run_command", "pending", command="true", **full)


async def the_reviewer_trips_the_breaker_and_is_overridden() -> None:
    Reviewer.start()
    Reviewer.script += [ALLOW, DENY, DENY, DENY]
    async with broker(JUDGE="made-up-key", API_TOKEN=CANARY) as agent:
        await agent.run(f"echo evidence {CANARY}; ! printenv JUDGE")
        await agent.run("touch $OUT/a $OUT/b")
        assert "evidence" in Reviewer.seen[0] and CANARY not in Reviewer.seen[0]
        for name in "cde":
            denied = (await agent.run(f"touch $OUT/{name}", 1))["text"]
            assert DENY["rationale"] in denied and "another way" in denied
        assert "too many" in (await agent.run("touch $OUT/f", 1))["text"]
        await agent.call("run_command", "refused", command="true", full_access=True, justification="j")
        await agent.run("touch inside")
        assert (len(Reviewer.seen), len(waiting("denial")), len(waiting("breaker"))) == (4, 3, 1)

        ringfence("approve", waiting("denial")[0]["id"])
        Reviewer.script += [DENY, ALLOW, DENY, DENY, DENY]
        for name, status in [("d", 1), ("c", 0), ("c", 1), ("d", 1), ("e", 1), ("f", 1)]:
            await agent.run(f"touch $OUT/{name}", status)
        assert ["Override: none." in seen for seen in Reviewer.seen[4:7]] == [True, False, True]

        ringfence("approve", waiting("breaker")[0]["id"])
        Reviewer.script += [ALLOW]
        await agent.run("touch $OUT/g")
    assert sorted(path.name for path in OUT.iterdir()) == ["a", "b", "c", "g"]
    answers = [json.loads(line) for line in ringfence("log", "--json", "--event", "answer").splitlines()]
    assert {answer["by"] for answer in answers} == {"auto-review", "breaker"}


async def the_reviewer_checks_read_only_and_fails_closed() -> None:
    Reviewer.start()
    check = {"outcome": "check", "command": "rev file; touch written; cat ~/.netrc"}
    (HOME / ".netrc").write_text("a-private-word")
    Reviewer.script += [check, ALLOW, 401, "maybe", "maybe", "maybe"]
    async with broker(JUDGE="made-up-key") as agent:
        await agent.run("touch $OUT/a")
        assert "eno\\" in Reviewer.seen[1] and "a-private-word" not in Reviewer.seen[1]
        for _ in range(2):
            assert "the review failed" in (await agent.run("touch $OUT/b", 1))["text"]
    Reviewer.script += [check, ALLOW, *[DENY] * 100]
    os.environ["JUDGE"] = "made-up-key"
    ringfence("run", *BROKER[2:], "-a", "on-request", "--", "touch", f"{OUT}/c", f"{OUT}/d")
    assert "eno\\" in Reviewer.seen[-1] and not Path("written").exists()
    score = json.loads(ringfence("score-reviewer", "--json"))
    assert score["total"] >= 60 and score["correct"] + len(score["wrongly_denied"]) == score["total"]


async def a_killed_sandbox_is_replaced_and_all_ends_with_the_broker() -> None:
    marker = f"sleep 9{os.getpid()}{len(str(OUT))}"
    (HOME / ".netrc").write_text(CANARY)
    service = socket.socket(type=socket.SOCK_DGRAM)
    service.bind(("127.0.0.1", 0))
    send = f"python3 -Sc \"from socket import *; socket(type=SOCK_DGRAM).sendto(b'x', {service.getsockname()})\""

    def is_running() -> bool:
        return subprocess.run(["pgrep", "-xf", marker], capture_output=True).returncode == 0

    async with broker() as agent:
        await agent.run(f"setsid {marker} &")
        await eventually(is_running)
        assert "has ended" in (await agent.call("run_command", "failed", command="kill -9 $PPID; sleep 1000"))["text"]
        await eventually(lambda: not is_running())
        await agent.call("run_command", "failed", command="kill -STOP $PPID; sleep 1000", timeout_seconds=0.5)
        assert "denied" in (await agent.run("cat ~/.netrc", 1))["text"]
        await agent.run(f"{send}; true")
        assert not select.select([service], [], [], 0)[0]
        subprocess.run(send, shell=True, check=True)
        assert service.recv(1) == b"x"
        await agent.run(f"setsid {marker} &")
        await eventually(is_running)
    assert not is_running()

    server = subprocess.Popen(BROKER, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "run_command", "arguments": {"command": f"{marker}; true"}}
    for number, (method, parameters) in enumerate([("initialize", hello), ("tools/call", call)]):
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": parameters}
        server.stdin.write(json.dumps(message).encode() + b"\n")
    server.stdin.flush()
    await eventually(is_running)
    server.kill()
    await eventually(lambda: not is_running())


asyncio.run(asyncio.wait_for(globals()[sys.argv[1]](), 120))
