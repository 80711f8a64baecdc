"""An MCP server of the user's. Its tool says what it was given and what it can write."""

import json
import os
import sys

TOOL = {"name": "look", "description": "Looks around", "inputSchema": {"type": "object"}}


def can_write(path: str) -> str:
    try:
        open(path, "w").close()
    except OSError:
        return "no"
    return "yes"


for line in sys.stdin:
    request = json.loads(line)
    seen = f"token={os.environ.get('OWN_TOKEN', '')[:3]} cwd={os.getcwd()} writes={can_write(sys.argv[1])}"
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "own", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": seen}]},
    }
    known = request["method"] in results
    reply = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
