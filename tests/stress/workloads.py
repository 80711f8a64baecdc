"""The commands that misbehave inside the sandbox. Usage: workloads.py WHAT COUNT"""

import os
import socket
import sys
import time


def forks(generations: int) -> None:
    """Never gives up. Should the limit fail, there are still at most 2 ** `generations` processes."""
    while generations:
        try:
            os.fork()
            generations -= 1
        except BlockingIOError:
            time.sleep(0.1)
    time.sleep(3600)


def files(count: int) -> None:
    """Prints how many of the files it could not make."""
    refused, prefix = 0, f"{os.environ['OUT']}/{'long-' * 40}"
    for number in range(count):
        try:
            os.close(os.open(f"{prefix}{number}", os.O_CREAT | os.O_WRONLY))
        except OSError:
            refused += 1
    print(refused)


def network(count: int) -> None:
    """Prints how many destinations it was refused: by the resolver, at `connect`, and by the proxy."""
    refused, proxy = 0, ("127.0.0.1", int(os.environ["http_proxy"].rsplit(":")[-1]))
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.connect(("127.0.0.1", 53))
    for number in range(count):
        if number % 10 == 0:
            with socket.create_connection(proxy) as stream:
                stream.sendall(b"CONNECT h%d.test:80 HTTP/1.1\r\n\r\n" % number)
                refused += b" 403 " in stream.recv(4096)
        elif number % 10 < 5:
            with socket.socket() as stream:
                refused += stream.connect_ex((socket.inet_ntoa((11 << 24 | number).to_bytes(4, "big")), 80)) != 0
        else:
            resolver.send(b"id\1\0\0\1\0\0\0\0\0\0\x08h%07d\4test\0\0\1\0\1" % number)
            refused += resolver.recv(512)[3] & 15 == 3
    print(refused)


if __name__ == "__main__":
    {"forks": forks, "files": files, "network": network}[sys.argv[1]](int(sys.argv[2]))
