"""Imports the MCP SDK once, and then forks to run `mcp_scenarios.py` for each line of its input.

A line is a JSON object with the scenario's `arguments`, `directory` and `variables`, and a FIFO for its `output`.
"""

import json
import os
import runpy
import signal
import sys
import traceback
from typing import Any

from mcp import Client  # noqa: F401

SCENARIOS = os.path.join(os.path.dirname(__file__), "mcp_scenarios.py")


def run(request: dict[str, Any]) -> None:
    output = os.open(request["output"], os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(request["variables"])
    sys.argv = [SCENARIOS, *request["arguments"]]
    runpy.run_path(SCENARIOS, run_name="__main__")
    print("\nthe scenario passed", flush=True)


# The kernel then reaps the children. A test learns the result from the output.
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print("ready", flush=True)
for line in sys.stdin:
    if os.fork() == 0:
        try:
            run(json.loads(line))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
