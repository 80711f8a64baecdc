"""Runs a command on a new terminal, and prints in hex all that the terminal receives.

Usage: terminal.py STREAMS COMMAND...
STREAMS names the standard streams that are the terminal, such as 012. The others are /dev/null.
"""

import contextlib
import os
import pty
import sys


def main(streams: str, command: list[str]) -> int:
    child, master = pty.fork()
    if child == 0:
        null = os.open(os.devnull, os.O_RDWR)
        for number in set("012") - set(streams):
            os.dup2(null, int(number))
        os.execvp(command[0], command)
    # The read fails once the last process has closed the terminal.
    with contextlib.suppress(OSError):
        while received := os.read(master, 65536):
            print(received.hex(), end="")
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


sys.exit(main(sys.argv[1], sys.argv[2:]))
