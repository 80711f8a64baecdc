"""An MCP client with a scripted user, and a scripted reviewing model."""

import asyncio
import contextlib
import http.server
import json
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from mcp import Client, StdioServerParameters, types

OUT, HOME, CANARY = Path(os.environ["OUT"]), Path.home(), os.environ["CANARY"]
BROKER = sys.argv[2:]


class Agent:
    def __init__(self, answers: list[str] | None) -> None:
        self.answers, self.questions = answers, []

    async def elicit(self, _context: object, request: types.ElicitRequestParams) -> types.ElicitResult:
        self.questions.append(request.message)
        answer = self.answers.pop(0)
        if answer in ("decline", "cancel"):
            return types.ElicitResult(action=answer)
        return types.ElicitResult(action="accept", content={"scope": answer} if answer else {})

    async def call(self, tool: str, expect: str | None = None, **arguments: object) -> dict:
        result = await self.client.call_tool(tool, arguments)
        fields = result.structured_content | {"text": result.content[0].text, "is_error": result.is_error}
        assert expect in (None, fields["status"]), (tool, arguments, fields)
        return fields

    async def run(self, command: str | list[str], status: int = 0, **arguments: object) -> dict:
        result = await self.call("run_command", "exited", command=command, **arguments)
        assert result["exit_status"] == status, (command, result)
        return result

    async def read_until(self, result: dict, text: str) -> dict:
        """Waits until the job has printed `text`, and returns its last result."""
        output = result["output"]
        while text not in output:
            result = await self.call("wait", job=result["job"], seconds=0.2)
            output += result["output"]
        return result


@contextlib.asynccontextmanager
async def broker(
    *flags: str, answers: list[str] | None = None, mode: str = "auto", **variables: str
) -> AsyncIterator[Agent]:
    """With `answers` the client can elicit, and must be asked exactly that often."""
    agent = Agent(answers)
    server = StdioServerParameters(command=BROKER[0], args=[*BROKER[1:], *flags], env=os.environ | variables)
    async with Client(server, mode=mode, elicitation_callback=None if answers is None else agent.elicit) as client:
        agent.client = client
        yield agent
    assert not answers, (answers, agent.questions)


def ringfence(*arguments: str) -> str:
    return subprocess.run([os.environ["RINGFENCE"], *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def waiting(kind: str) -> list[dict]:
    return [item for item in json.loads(ringfence("approve", "--json"))["items"] if item["type"] == kind]


def configure(text: str) -> None:
    (HOME / ".config/ringfence/rules").mkdir(parents=True, exist_ok=True)
    (HOME / ".config/ringfence/config.toml").write_text(text)


async def eventually(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(0.02)


class Reviewer(http.server.BaseHTTPRequestHandler):
    """Speaks Chat Completions. Each of `script` is an answer, or an HTTP status."""

    script, seen = [], []

    def do_POST(self) -> None:
        self.seen.append(json.dumps(json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        step = self.script.pop(0)
        choice = {"message": {"role": "assistant", "content": json.dumps(step)}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(step if isinstance(step, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass

    @classmethod
    def start(cls) -> None:
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), cls)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        configure(f"""
            approvals_reviewer = 'auto_review'
            [auto_review]
            api = 'chat'
            base_url = 'http://127.0.0.1:{server.server_port}/v1'
            model = 'scripted'
            api_key_env = 'JUDGE'
        """)
