"""Applies a seeded random sequence of file operations, then prints each result and the final tree."""

import ctypes
import errno
import os
import random
import stat
import sys

rng = random.Random(int(sys.argv[1]))
libc = ctypes.CDLL(None, use_errno=True)
TOP = os.getcwd()
os.makedirs("a/a")
descriptors = [os.open(".", os.O_RDONLY)]


def name() -> str:
    return rng.choice(["a", "a", "a", "b", "b", "c", "d (deleted)", "é\n", "x" * rng.choice([255, 256])])


def path() -> str:
    parts = [rng.choice([name(), name(), name(), name(), "."]) for _ in range(rng.choice([1, 1, 1, 2, 2, 3]))]
    start = rng.choice(["", "", "", "", f"{TOP}/", f"{TOP}/a/../", "/proc/self/cwd/", f"/dev/fd/{descriptors[0]}/"])
    return start + rng.choice(["/", "/", "//"]).join(parts) + rng.choice([""] * 9 + ["/"])


def directory() -> int | None:
    return rng.choice([None, None, rng.choice(descriptors)])


def mode() -> int:
    return rng.choice([0o777, 0o755, 0o755, 0o700, 0o644, 0o666, 0o500, 0o2755])


def do_open() -> int:
    flags = rng.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR]) | os.O_NONBLOCK
    for flag, chance in [
        (os.O_CREAT, 0.6),
        (os.O_EXCL, 0.2),
        (os.O_TRUNC, 0.2),
        (os.O_APPEND, 0.2),
        (os.O_NOFOLLOW, 0.2),
        (os.O_DIRECTORY, 0.1),
        (os.O_TMPFILE, 0.03),
        (os.O_PATH, 0.05),
    ]:
        flags |= flag if rng.random() < chance else 0
    opened = os.open(path(), flags, mode(), dir_fd=directory())
    descriptors.append(opened)
    return libc.fcntl(opened, 3) & ~(os.O_NOFOLLOW | os.O_DIRECTORY)


def rename_with_flags() -> None:
    if libc.renameat2(-100, os.fsencode(path()), -100, os.fsencode(path()), rng.choice([1, 2])) != 0:
        raise OSError(ctypes.get_errno(), "")


def write() -> int:
    return os.write(rng.choice(descriptors), b"data")


OPERATIONS = [
    do_open,
    do_open,
    do_open,
    write,
    rename_with_flags,
    lambda: os.mkdir(path(), mode(), dir_fd=directory()),
    lambda: os.mkdir(path(), mode()),
    lambda: os.mkfifo(path(), mode()),
    lambda: os.rmdir(path(), dir_fd=directory()),
    lambda: os.unlink(path(), dir_fd=directory()),
    lambda: os.symlink(rng.choice([name(), path()]), path(), dir_fd=directory()),
    lambda: os.rename(path(), path(), src_dir_fd=directory()),
    lambda: os.link(path(), path(), src_dir_fd=descriptors[0], follow_symlinks=rng.random() < 0.5),
    lambda: os.truncate(path(), rng.choice([0, 9, -1])),
    lambda: os.chmod(path(), mode() | 0o700, dir_fd=directory()),
    lambda: os.fchmod(rng.choice(descriptors), mode() | 0o700),
    lambda: os.chown(path(), os.getuid(), -1, follow_symlinks=rng.random() < 0.5),
    lambda: os.utime(path(), ns=(1, rng.randrange(10**12)), follow_symlinks=rng.random() < 0.5),
    lambda: os.utime(rng.choice(descriptors), ns=(1, 2)),
    lambda: os.setxattr(path(), "user.a", b"v", rng.choice([0, 1, 2]), follow_symlinks=rng.random() < 0.5),
    lambda: os.removexattr(path(), "user.a"),
    lambda: os.umask(rng.choice([0o022, 0o077, 0o002])),
]

for step in range(400):
    index = rng.randrange(len(OPERATIONS))
    try:
        print(step, index, OPERATIONS[index]())
    except OSError as error:
        print(step, index, errno.errorcode[error.errno])

for parent, directories, files in sorted(os.walk(".")):
    for entry in sorted(os.path.join(parent, entry) for entry in directories + files):
        found = os.lstat(entry)
        size = found.st_size if stat.S_ISREG(found.st_mode) else None
        target = os.readlink(entry).replace(TOP, "") if stat.S_ISLNK(found.st_mode) else None
        time = found.st_mtime_ns if found.st_mtime_ns < 10**12 else None
        attributes = os.listxattr(entry, follow_symlinks=False)
        print(repr(entry), oct(found.st_mode), found.st_nlink, size, repr(target), time, attributes)
