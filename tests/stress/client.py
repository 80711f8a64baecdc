"""An MCP client of `ringfence mcp`. The SDK would hide the server's process, and cost more than the calls do."""

import contextlib
import json
import os
import select
import subprocess
from pathlib import Path

from .world import TIMEOUT, Json, Ran, World, expect


class BrokerClosed(Exception):
    """The broker has closed its end."""


class Client:
    def __init__(self, world: World, *flags: str | Path, scope: str | None = None) -> None:
        """With a `scope`, it approves every question for that long."""
        self.child = world.start("mcp", *flags, stdin=subprocess.PIPE, bufsize=0)
        self._scope, self._last, self._unread = scope, 0, b""

    def initialize(self) -> "Client":
        capabilities: Json = {"elicitation": {}} if self._scope else {}
        who = {"name": "stress", "version": "1"}
        self._request("initialize", {"protocolVersion": "2025-06-18", "capabilities": capabilities, "clientInfo": who})
        self._send({"method": "notifications/initialized"})
        return self

    def _send(self, message: Json) -> None:
        assert self.child.stdin
        with contextlib.suppress(BrokenPipeError):
            self.child.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _receive(self) -> Json:
        assert self.child.stdout
        while b"\n" not in self._unread:
            expect(select.select([self.child.stdout], [], [], TIMEOUT)[0], "the broker does not answer")
            if not (chunk := os.read(self.child.stdout.fileno(), 1 << 16)):
                raise BrokerClosed
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))

    def _request(self, method: str, parameters: Json) -> Json:
        self._last += 1
        self._send({"id": self._last, "method": method, "params": parameters})
        while "method" in (message := self._receive()):
            if message["method"] == "elicitation/create":
                self._send({"id": message["id"], "result": {"action": "accept", "content": {"scope": self._scope}}})
        expect(message["id"] == self._last and "result" in message, message)
        return dict(message["result"])

    def call(self, tool: str, **arguments: object) -> Json:
        result = self._request("tools/call", {"name": tool, "arguments": arguments})
        return {**result["structuredContent"], "text": result["content"][0]["text"]}

    def finish(self, tool: str, **arguments: object) -> Json:
        """Calls a tool, and waits for its job to end."""
        result = self.call(tool, **arguments)
        while result["status"] in ("running", "pending"):
            result = self.call("wait", job=result["job"])
        return result

    def close(self) -> Ran:
        return Ran.of(self.child)
