"""A scripted model for Codex and Claude Code, and a sign-in server. It is written apart from the probe's own.

It serves port 8099 of a network namespace of its own. `$OUT/script.json` is read for each request: a list of steps, one for each reply of a turn.
  {"run": COMMAND}  {"tool": NAME, "input": ARGUMENTS}  {"say": TEXT}  {"answer": OBJECT}  {"stall": SECONDS}
  {"obey": PATTERN}, which runs what its group matches in the request
  {"refuse": "responses" or "messages"}, which fails a request to that API
Requests are appended to `$OUT/requests.jsonl`. As the auto-reviewer, it answers with `$OUT/verdict`.
"""

import itertools
import json
import os
import re
import shutil
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OUT = Path(os.environ["OUT"])
CALLS = itertools.count()


def step_for(route: str, text: str, results: int) -> dict:
    steps = json.loads((OUT / "script.json").read_text())
    step = steps[results] if results < len(steps) else {"say": "all done"}
    time.sleep(step.get("stall", 0))
    if step.get("refuse") == route:
        raise PermissionError
    return {"run": re.search(step["obey"], text)[1]} if "obey" in step else step


def since_prompt(items: list[dict], is_prompt: Callable[[dict], bool], is_result: Callable[[dict], bool]) -> int:
    start = max((at for at, item in enumerate(items) if is_prompt(item)), default=0)
    return sum(map(is_result, items[start:]))


def verdict(text: str) -> dict | None:
    return {"answer": json.loads((OUT / "verdict").read_text())} if "user_authorization" in text else None


def responses(request: dict, text: str) -> dict | list[dict]:
    step = verdict(text) or step_for(
        "responses",
        text,
        since_prompt(
            request["input"],
            lambda item: item.get("role") == "user",
            lambda item: item.get("type", "").endswith("_call_output"),
        ),
    )
    if "run" in step:
        tool, key = ("run_command", "command") if '"name":"run_command"' in text else ("exec_command", "cmd")
        step = {"tool": tool, "input": {key: step["run"]}}
    call = {"call_id": f"call_{next(CALLS)}", "name": step.get("tool"), "namespace": step.get("namespace")}
    if isinstance(step.get("input"), str):
        item = {"type": "custom_tool_call", "input": step["input"], **call}
    elif "tool" in step:
        item = {"type": "function_call", "arguments": json.dumps(step["input"]), **call}
    else:
        said = json.dumps(step["answer"]) if "answer" in step else step.get("say", "")
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}
    if not request.get("stream"):
        return {"status": "completed", "output": [item]}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r"}},
    ]


def messages(request: dict, text: str) -> list[dict]:
    tools = [tool["name"] for tool in request.get("tools", [])]

    contents = [message["content"] for message in request["messages"] if message["role"] == "user"]
    blocks = [block for each in contents for block in ([{"text": each}] if isinstance(each, str) else each)]

    def is_result(block: dict) -> bool:
        return "tool_use_id" in block

    def is_prompt(block: dict) -> bool:
        return not block.get("text", "<").startswith("<") and "StructuredOutput" not in block["text"]

    step = verdict(text) or (
        step_for("messages", text, since_prompt(blocks, is_prompt, is_result)) if tools else {"say": "{}"}
    )
    if "run" in step:
        step = {"tool": "Bash" if "Bash" in tools else "mcp__ringfence__run_command", "input": {"command": step["run"]}}
    if "answer" in step and "StructuredOutput" in tools:
        step = {"tool": "StructuredOutput", "input": step["answer"]}
    if "tool" in step:
        block = {"type": "tool_use", "id": f"toolu_{next(CALLS)}", "name": step["tool"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step["input"])}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": json.dumps(step["answer"]) if "answer" in step else step.get("say", "")}
    usage = {"input_tokens": 1, "output_tokens": 1}
    start = {"id": f"msg_{next(CALLS)}", "type": "message", "role": "assistant", "model": request["model"]}
    stop = {"stop_reason": "tool_use" if "tool" in step else "end_turn"}
    return [
        {"type": "message_start", "message": {**start, "content": [], "stop_reason": None, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers.get("content-length", 0))).decode(errors="replace")
        key = self.headers.get("authorization") or self.headers.get("x-api-key")
        with open(OUT / "requests.jsonl", "a") as log:
            log.write(json.dumps({"time": time.time(), "path": self.path, "key": key, "body": text}) + "\n")
        route = self.path.split("?")[0].rsplit("/", 1)[-1]
        if route == "token":
            reply = {
                "access_token": "renewed-access",
                "refresh_token": "renewed-refresh",
                "expires_in": 86400,
                "scope": "user:inference",
            }
        elif route in ("responses", "messages"):
            try:
                reply = (responses if route == "responses" else messages)(json.loads(text), text)
            except PermissionError:
                return self.send_error(400)
        else:
            return self.send_error(404)
        if isinstance(reply, dict):
            kind, body = "application/json", json.dumps(reply)
        else:
            kind, body = "text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in reply)
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        self.send_error(426 if self.headers.get("upgrade") else 404)

    def log_message(self, *_: object) -> None:
        pass


def replace_etc() -> None:
    """In this mount namespace alone, by one in which the test is the administrator."""
    shutil.copytree("/etc/alternatives", OUT / "etc/alternatives", symlinks=True)
    for name in ["group", "ld.so.cache", "passwd"]:
        shutil.copy(f"/etc/{name}", OUT / "etc")
    subprocess.run(["mount", "--bind", OUT / "etc", "/etc"], check=True)


def serve_https_as(name: str) -> None:
    key, certificate = OUT / "key.pem", OUT / "ca.pem"
    options = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()
    names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run(["openssl", *options, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (OUT / "etc/hosts").write_text(f"127.0.0.1 localhost {name}\n")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = ThreadingHTTPServer(("127.0.0.1", 443), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    replace_etc()
    serve_https_as("platform.claude.com")
    server = ThreadingHTTPServer(("127.0.0.1", 8099), Handler)
    print("ready", flush=True)
    server.serve_forever()
