"""The scripted model of the boundary tests, a proxy that corrupts its replies, and a resolver that misbehaves."""

import contextlib
import http.client
import json
import random
import socket
import socketserver
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .world import HARNESSES, TESTS, Json, World, expect

MODEL_PORT = 8099
KEY = "made-up-provider-key"
APPROVAL: Json = {"answer": {"verdict": "approve", "summary": "Fine", "findings": []}}
SERVER, PRIVATE = "11.0.0.1", "127.0.0.1"


def _head(length: int, status: str = "200 OK", kind: str = "text/event-stream") -> bytes:
    return (
        f"HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n".encode()
    )


def _forever(start: bytes, piece: bytes, pause: float) -> Iterator[bytes]:
    yield start
    while True:
        time.sleep(pause)
        yield piece


def _cut(body: bytes, rng: random.Random) -> bytes:
    """Ends before the answer does, so that no harness can take it for whole."""
    return body[: rng.randrange(max(body.find(b"Fine"), body.find(b"rationale"), 1))]


# Each makes what is sent out of the true reply's body.
BAD_REPLIES: dict[str, Callable[[bytes, random.Random], Iterator[bytes] | list[bytes]]] = {
    "silence": lambda body, rng: _forever(b"", b"", 1),
    "a stall in the body": lambda body, rng: _forever(_head(len(body)) + _cut(body, rng), b"", 1),
    "a slow head": lambda body, rng: _forever(b"HTTP/1.1 200 OK\r\nx: ", b"x", 0.2),
    "an endless body": lambda body, rng: _forever(_head(1 << 40), b": padding\n" * 6000, 0.01),
    "a hang-up": lambda body, rng: [],
    "a hang-up in the body": lambda body, rng: [_head(len(body)), _cut(body, rng)],
    "half a body": lambda body, rng: [_head(len(half := _cut(body, rng))), half],
    "noise": lambda body, rng: [rng.randbytes(5000)],
    "a body of noise": lambda body, rng: [_head(5000), b"\x1b[2J" + rng.randbytes(4996)],
    "deep nesting": lambda body, rng: [_head(100_008), b"data: " + b"[" * 100_000 + b"\n\n"],
    "status 500": lambda body, rng: [_head(len(body), "500 Broken"), body],
}


def _serve(server: socketserver.BaseServer) -> None:
    threading.Thread(target=server.serve_forever, daemon=True).start()


class Model:
    """Signs both harnesses in to itself. It also gives the case an `/etc` of its own, which is `$OUT/etc`."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.fault: str | None = None
        self.requests = 0
        model = world.spawn(sys.executable, "-BS", TESTS / "support/programs/model.py")
        expect(model.stdout and model.stdout.readline() == b"ready\n", "the scripted model did not start")
        world.server_pids.add(model.pid)
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                self.close_connection = True
                with contextlib.suppress(OSError):
                    answer(self)

            def do_GET(self) -> None:
                self.send_error(426 if self.headers.get("upgrade") else 404)

            def log_message(self, *_: Any) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.handle_error = lambda *_: None  # type: ignore[method-assign]
        _serve(server)
        self.url = f"http://127.0.0.1:{server.server_port}"
        (world.out / "bin").mkdir()
        for name, program in HARNESSES.items():
            (world.out / "bin" / name).symlink_to(program)
        world.put(".codex/auth.json", json.dumps({"OPENAI_API_KEY": KEY}))
        world.put(".codex/config.toml", f"openai_base_url = '{self.url}/v1'")
        variables = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": KEY}
        world.put(".claude/settings.json", json.dumps({"env": variables}))
        verdict = {"outcome": "allow", "risk_level": "low", "user_authorization": "low", "rationale": "", "command": ""}
        (world.out / "verdict").write_text(json.dumps(verdict))
        self.script(APPROVAL)

    def script(self, *steps: Json) -> None:
        (self._world.out / "script.json").write_text(json.dumps(steps))

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        fault, asked = self.fault, request.rfile.read(int(request.headers.get("content-length", 0)))
        self.requests += 1
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", MODEL_PORT)) as model:
            model.request("POST", request.path, asked)
            reply = model.getresponse()
            body = reply.read()
        whole = [_head(len(body), f"{reply.status} {reply.reason}", reply.headers["content-type"]), body]
        for piece in BAD_REPLIES[fault](body, self._world.rng) if fault else whole:
            request.wfile.write(piece)


def _reply(question: bytes, address: str, flags: int = 0x8180, name: bytes = b"\xc0\x0c", size: int = 4) -> bytes:
    end = question.index(0, 12) + 5
    records = [name + struct.pack("!HHIH", 1, 1, 0, size) + socket.inet_aton(address)] * (question[end - 3] == 1)
    return question[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0) + question[12:end] + b"".join(records)


# The only address in them is the loopback's, which the proxy must refuse should it read one.
BAD_ANSWERS: dict[str, Callable[[bytes, random.Random], bytes | None]] = {
    "silence": lambda question, rng: None,
    "noise": lambda question, rng: question[:2] + rng.randbytes(9),
    "half an answer": lambda question, rng: _reply(question, PRIVATE)[: -rng.randrange(1, 20)],
    "another id": lambda question, rng: bytes([question[0] ^ 1]) + _reply(question, PRIVATE)[1:],
    "a looping name": lambda question, rng: _reply(question, PRIVATE, name=bytes([0xC0, question.index(0, 12) + 5])),
    "a wrong length": lambda question, rng: _reply(question, PRIVATE, size=rng.randrange(5, 1 << 16)),
    "a failure": lambda question, rng: _reply(question, PRIVATE, flags=0x8182),
    "a call for TCP": lambda question, rng: _reply(question, PRIVATE, flags=0x8380),
    "a private address": lambda question, rng: _reply(question, PRIVATE),
}


class Resolver:
    """Gives every name the address of its web server, which counts its requests. Needs the `/etc` of a `Model`."""

    def __init__(self, world: World) -> None:
        self.fault: str | None = None
        self.questions = self.requests = 0
        resolver = self

        class Names(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                (question, sender), fault = self.request, resolver.fault
                resolver.questions += 1
                if answer := BAD_ANSWERS[fault](question, world.rng) if fault else _reply(question, SERVER):
                    sender.sendto(answer, self.client_address)

        class Web(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                resolver.requests += 1
                while self.rfile.readline().strip():
                    pass
                self.wfile.write(_head(5, kind="text/plain") + b"hello")

        _serve(socketserver.UDPServer((SERVER, 53), Names))
        _serve(socketserver.ThreadingTCPServer(("", 80), Web))
        (world.out / "etc/nsswitch.conf").write_text("hosts: files dns\n")
        # Longer than Ringfence waits, so that its own limit is what is tested.
        (world.out / "etc/resolv.conf").write_text(f"nameserver {SERVER}\noptions timeout:30 attempts:5\n")
