"""Drives the installed wheel. `scripts/check-packages` puts it in a virtual environment of its own."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import ringfence
from ringfence import Policy

SECRET = "made-up-secret-7f3a"


def sh(script: str, *arguments: str, **options: object) -> ringfence.CompletedProcess:
    return ringfence.run(["sh", "-ec", script, "sh", *arguments], capture_output=True, **options)


class Wheel(unittest.TestCase):
    def setUp(self) -> None:
        root = tempfile.TemporaryDirectory(prefix="rf-test-", dir="/var/tmp")
        self.addCleanup(root.cleanup)
        self.root = Path(root.name)
        self.workspace = self.root / "work"
        (self.workspace / ".git").mkdir(parents=True)
        (self.root / "home").mkdir()
        variables = mock.patch.dict(os.environ, {"HOME": f"{self.root}/home", "PATH": "/usr/bin:/bin"}, clear=True)
        variables.start()
        self.addCleanup(variables.stop)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.workspace)

    def test_a_result_has_the_output_and_the_denials(self) -> None:
        result = sh("cat; touch new; touch .envrc", input="hello", text=True)
        self.assertEqual((result.stdout, result.returncode, result.report.outcome), ("hello", 1, "exited"))
        self.assertIn(("create", f"{self.workspace}/.envrc"), [(d.operation, d.path) for d in result.report.denials])
        self.assertEqual(sorted(os.listdir()), [".git", "new"])
        self.assertEqual(result.report.missing_guarantees, ())
        self.assertTrue(sh("true", policy=Policy(flags=["--without=gate"])).report.missing_guarantees)
        with self.assertRaises(subprocess.CalledProcessError) as caught:
            sh("touch new", policy=Policy(mode="read-only"), check=True)
        self.assertTrue(caught.exception.report.denials)

    def test_errors_means_text_and_a_command_needs_a_program(self) -> None:
        self.assertEqual(sh(r"printf 'a\377'", errors="ignore").stdout, "a")
        self.assertRaisesRegex(ValueError, "`args` is empty", ringfence.run, [])

    def test_every_field_of_a_policy_is_accepted(self) -> None:
        hosts = {"allow_hosts": ["*.example.com"], "deny_hosts": ["a.example.com"]}
        files = {"read": [".git"], "write": [self.root / "home"], "deny": ["**/.env"], "git": "read"}
        policy = Policy(profile=":workspace", timeout=60, memory=1 << 30, pids=100, **hosts, **files)
        sh("touch ~/new", policy=policy, check=True)

    def test_a_refusal_is_told_from_each_way_in_which_a_command_ends(self) -> None:
        self.assertEqual(sh("exit 125").returncode, 125)
        self.assertEqual(sh("kill $$").report.signal, 15)
        self.assertEqual(sh("sleep 60", policy=Policy(timeout=1e-7)).report.outcome, "timed-out")
        self.assertEqual(ringfence.run(["--yolo"], capture_output=True).report.outcome, "not-found")
        self.assertRaisesRegex(ringfence.RefusedError, "absent", sh, "true", policy=Policy(profile="absent"))
        self.assertRaisesRegex(ringfence.RefusedError, "at least 1M", sh, "true", policy=Policy(memory=1))
        self.assertRaises(ringfence.NotInstalledError, sh, "true", binary="sh")
        self.assertRaises(subprocess.TimeoutExpired, sh, "sleep 600", timeout=0.1)

    def test_what_would_be_misread_is_an_error(self) -> None:
        self.assertRaises(TypeError, Policy, write="/a")
        self.assertRaises(ValueError, Policy, flags=["--"])
        self.assertRaises(TypeError, ringfence.run, "ls -l")
        self.assertRaises(ValueError, sh, "true", extra_env={"A=b": "c"})
        self.assertRaises(ValueError, sh, "true", stdout=subprocess.DEVNULL)
        for option in ({"env": {}}, {"shell": True}, {"executable": "sh"}):
            self.assertRaises(TypeError, sh, "true", **option)

    def test_odd_values_survive(self) -> None:
        odd = os.fsdecode(b"--net=\xff")
        os.mkdir(odd)
        Path(odd, odd).touch()
        script = 'printf %s "$1" "$ODD" "${PWD##*/}"; cat -- "$1"'
        for deny, status in (([], 0), ([odd], 1)):
            result = sh(script, odd, extra_env={"ODD": odd}, policy=Policy(workspace=odd, deny=deny))
            self.assertEqual((result.stdout, result.returncode), (os.fsencode(odd) * 3, status))

    def test_a_variable_reaches_only_the_command(self) -> None:
        Path("ringfence").mkdir()
        Path("ringfence/config.toml").write_text("not toml")
        os.environ["OTHER_TOKEN"] = "made-up-too"
        variables = {"API_TOKEN": SECRET, "XDG_CONFIG_HOME": str(self.workspace)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with ringfence.Popen(["sh", "-c", "env | grep TOKEN; cat"], extra_env=variables, **pipes) as process:
            self.assertEqual(process.stdout.readline(), f"API_TOKEN={SECRET}\n")
            self.assertNotIn(SECRET, Path(f"/proc/{process.pid}/cmdline").read_text())
            process.stdin.close()
            self.assertEqual(process.stdout.read(), "")
        self.assertEqual(process.report(), process.report())

    def test_killing_ends_the_sandbox(self) -> None:
        with ringfence.Popen(["sh", "-c", "sleep 600 & echo; wait"], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            process.kill()
            self.assertEqual(process.stdout.read(), b"")
        self.assertRaisesRegex(ringfence.Error, "no valid report", process.report)

    def test_threads_get_their_own_results_and_leak_nothing(self) -> None:
        before = len(os.listdir("/proc/self/fd"))
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda number: sh(f"touch ../{number}"), range(16)))
        self.assertEqual([r.report.denials[0].path for r in results], [f"{self.root}/{n}" for n in range(16)])
        self.assertLessEqual(len(os.listdir("/proc/self/fd")), before)

    def test_a_command_cannot_replace_a_program_in_the_workspace(self) -> None:
        os.makedirs("venv/bin")
        binary = shutil.copy(Path(sys.prefix, "bin/ringfence"), "venv/bin")
        for flags in ([], ["--without=namespaces"], ["--without=gate"]):
            options = {"binary": binary, "policy": Policy(flags=flags), "cwd": "venv"}
            sh("touch bin/other; mv bin/other bin/moved", check=True, **options)
            for attempt in ("rm bin/ringfence", "mv bin/moved bin/ringfence", "mv bin old", "mv ../venv ../old"):
                self.assertEqual(sh(attempt, **options).returncode, 1, (flags, attempt))
        sh("rm venv/bin/ringfence", check=True)
