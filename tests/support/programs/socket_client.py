"""A client that knows nothing of proxies unless it is told. Usage: socket_client.py WHAT ARGUMENT..."""

import concurrent.futures
import os
import random
import resource
import socket
import ssl
import sys


def proxy() -> socket.socket:
    return socket.create_connection(("127.0.0.1", os.environ["http_proxy"].rsplit(":")[-1]), timeout=60)


def finish(stream: socket.socket, data: bytes = b"") -> bytes:
    stream.sendall(data)
    stream.shutdown(socket.SHUT_WR)
    return stream.makefile("rb").read()


def head(stream: socket.socket) -> str:
    text = b""
    while not text.endswith(b"\r\n\r\n") and (byte := stream.recv(1)):
        text += byte
    return text.decode()


def tunnel(target: str) -> socket.socket:
    stream = proxy()
    stream.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    assert " 200 " in head(stream)
    return stream


def echo(host: str, port: str | int, size: str = "5") -> None:
    data = random.Random(1).randbytes(int(size))
    greeting, _, back = finish(socket.create_connection((host, port), timeout=60), data).partition(b"\n")
    assert back == data
    print(greeting.decode())


def socks(host: str, port: str, command: str = "1") -> None:
    name, stream = host.replace("NUL", "\0").encode(), proxy()
    stream.sendall(b"\5\1\0\5" + bytes([int(command), 0, 3, len(name)]) + name + int(port).to_bytes(2, "big"))
    print(stream.makefile("rb").read(12)[3])


def hello(target: str, name: str, style: str) -> None:
    """Sends a TLS hello for `name` through a tunnel, and prints the type of the first record that comes back."""
    outgoing = ssl.MemoryBIO()
    try:
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        record = outgoing.read()
    if style == "split":
        pieces = [record[at : at + 7] for at in range(5, len(record), 7)]
        record = b"".join(record[:3] + len(piece).to_bytes(2, "big") + piece for piece in pieces)
    elif style == "preceded":
        record = b"\x15\3\3\0\2\1\x5a" + record
    stream = tunnel(target)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    step = 3 if style == "split" else len(record)
    for at in range(0, len(record), step):
        stream.sendall(record[at : at + step])
    print(stream.recv(1)[0])


def websocket(host: str, port: str) -> None:
    stream = socket.create_connection((host, port), timeout=60)
    if port == "443":
        stream = ssl.create_default_context().wrap_socket(stream, server_hostname=host)
    stream.sendall(
        f"GET /socket HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n".encode()
    )
    assert " 101 " in head(stream)
    stream.sendall(b"frame\n")
    print(stream.recv(9).decode(), end="")


def many_tunnels(count: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    streams = [tunnel("allowed.test:7") for _ in range(int(count))]
    print(sum(finish(stream, b"%d" % at) == b"port 7\n%d" % at for at, stream in enumerate(streams)))


def bad_clients() -> None:
    """Prints how each bad client is answered, while a good one is served beside them."""
    stalled = [proxy(), proxy(), proxy(), tunnel("allowed.test:443")]
    for stream, start in zip(stalled, [b"", b"GET http://allowed.test/ HT", b"\5\1", b"\x16\3\1\1"]):
        stream.sendall(start)
    for request in [
        b"\xff\xfe nonsense\r\n\r\n",
        b"GET /relative HTTP/1.1\r\n\r\n",
        b"GET http://allowed.test/ HTTP/1.1\r\nBig: " + b"a" * 66000 + b"\r\n\r\n",
        b"POST http://allowed.test/ HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"GET http://allowed.test/hello HTTP/1.1\r\n\r\n",
    ]:
        stream = proxy()
        stream.sendall(request)
        print(head(stream).split()[1])
    noise = random.Random(2)
    for _ in range(300):
        start = noise.choice([b"", b"\5", b"\5\1\0\5\1\0", b"CONNECT ", b"GET http://"])
        proxy().sendall(start + noise.randbytes(noise.randrange(300)))
        socket.socket(type=socket.SOCK_DGRAM).sendto(noise.randbytes(noise.randrange(60)), ("127.0.0.1", 53))

    def is_dropped(stream: socket.socket) -> bool:
        try:
            stream.makefile("rb").read()
        except ConnectionResetError:
            pass
        return True

    print(sum(concurrent.futures.ThreadPoolExecutor().map(is_dropped, stalled)), "dropped")
    echo("allowed.test", 7)


globals()[sys.argv[1]](*sys.argv[2:])
