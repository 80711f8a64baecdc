"""Fills 100 MiB of memory, and holds it for a while. Usage: hold_memory.py KIND written|mapped|copied SECONDS"""

import ctypes
import mmap
import os
import sys
import time

MIB = 1 << 20
SIZE = 100 * MIB


def fill_segment(stays_mapped: bool) -> None:
    libc = ctypes.CDLL(None)
    libc.shmat.restype = ctypes.c_void_p
    segment = libc.shmget(0, SIZE, 0o600)
    assert segment >= 0
    # A piece at a time, so that little of it is ever resident in this process.
    for offset in range(0, SIZE, MIB):
        address = libc.shmat(segment, None, 0)
        ctypes.memset(address + offset, 1, MIB)
        libc.shmdt(ctypes.c_void_p(address))
    if stays_mapped:
        ctypes.memset(libc.shmat(segment, None, 0), 2, SIZE)


def open_file(kind: str) -> int:
    if kind == "memfd":
        return os.memfd_create("held")
    if kind == "deleted":
        return os.open("/dev/shm", os.O_RDWR | os.O_TMPFILE)
    os.mkdir(f"{kind}/held")
    fd = os.open(f"{kind}/held/file", os.O_RDWR | os.O_CREAT)
    os.link(f"{kind}/held/file", f"{kind}/held/second-name")
    return fd


def main(kind: str, use: str, seconds: str) -> None:
    if kind == "segment":
        fill_segment(use == "mapped")
    else:
        fd = open_file(kind)
        for _ in range(SIZE // MIB):
            os.write(fd, b"x" * MIB)
        if use != "written":
            view = mmap.mmap(fd, SIZE, mmap.MAP_SHARED if use == "mapped" else mmap.MAP_PRIVATE)
            for offset in range(0, SIZE, mmap.PAGESIZE):
                view[offset] = 1
        elif kind.startswith("/"):
            os.close(fd)
    # Two processes now hold the same memory.
    os.fork()
    time.sleep(float(seconds))


main(*sys.argv[1:])
