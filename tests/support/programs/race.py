"""Races against the gate for a protected name, and prints how often the harmless name won."""

import ctypes
import os
import sys
import threading

ROUNDS = 2500
libc = ctypes.CDLL(None)
kind, harmless, forbidden = sys.argv[1], *map(os.fsencode, sys.argv[2:4])
path = ctypes.create_string_buffer(harmless, 4096)


def rewrite_path() -> None:
    for name in [forbidden, harmless]:
        ctypes.memmove(path, name + b"\0", len(name) + 1)


def swap() -> None:
    libc.renameat2(-100, b"swapped", -100, b"spare", 2)


if kind == "symlink":
    os.symlink(harmless, "swapped")
    os.symlink(forbidden, "spare")
    path.value = b"swapped"
elif kind == "directory":
    os.mkdir("swapped")
    os.symlink(os.path.dirname(forbidden) or b".", "spare")
    path.value = b"swapped/" + os.path.basename(forbidden)


def disturb() -> None:
    while True:
        (rewrite_path if kind == "path" else swap)()


sys.setswitchinterval(1e-5)
threading.Thread(target=disturb, daemon=True).start()
flags = os.O_RDONLY if sys.argv[4:] == ["read"] else os.O_WRONLY | os.O_CREAT | os.O_TRUNC
opened = 0
for _ in range(ROUNDS):
    descriptor = libc.open(path, flags, 0o644)
    if descriptor >= 0:
        opened += 1
        if flags == os.O_RDONLY:
            sys.stderr.buffer.write(os.read(descriptor, 99))
        os.close(descriptor)
print(opened, ROUNDS - opened, flush=True)
sys.stderr.flush()
os._exit(0)
