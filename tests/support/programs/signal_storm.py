"""Under a storm of signals, makes calls that fail if they are done twice, and prints how many did."""

import os
import signal

signals = repeated = 0


def count(*_: object) -> None:
    global signals
    signals += 1


def create(name: str) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    assert descriptor == 3, descriptor
    os.close(descriptor)


signal.signal(signal.SIGALRM, count)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(1000):
    for call, *names in [
        (os.mkdir, "d"),
        (create, "d/a"),
        (os.rename, "d/a", "d/b"),
        (os.unlink, "d/b"),
        (os.rmdir, "d"),
    ]:
        try:
            call(*names)
        except (FileExistsError, FileNotFoundError):
            repeated += 1
signal.setitimer(signal.ITIMER_REAL, 0)
assert signals > 10, signals
print(repeated)
