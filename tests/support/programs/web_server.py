"""The test network's web server, and an upstream proxy such as a corporate network has."""

import base64
import gzip
import http.server
import os
import select
import socket
import subprocess
import threading
import time

OUT = os.environ["OUT"]
RELEASED = threading.Event()


def log(server: str, line: object) -> None:
    with open(f"{OUT}/{server}.log", "a") as file:
        file.write(f"{line}\n")


class Web(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    is_signed_in = False

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments, directory=f"{OUT}/www")

    def log_message(self, *_: object) -> None:
        pass

    def end_headers(self) -> None:
        if self.is_signed_in:
            self.send_header("Set-Cookie", "session=open")
        super().end_headers()

    def reply(self, body: bytes, status: int = 200, reason: str | None = None, **headers: object) -> None:
        self.send_response(status, reason)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def read_body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    def do_GET(self) -> None:
        body, given = self.read_body(), self.headers.get("Authorization", "")
        headers = {name.lower(): value for name, value in self.headers.items()}
        log("http", f"{self.connection.getsockname()[0]} {self.command} {self.path} {headers}")
        if self.path.startswith("/locked/"):
            secret = os.environ["CANARY"]
            if given not in [f"Bearer {secret}", "Basic " + base64.b64encode(f"me:{secret}".encode()).decode()]:
                return self.reply(b"", 401, WWW_Authenticate='Basic realm="lab"')
            self.is_signed_in = True
            if (name := self.path.rpartition("/")[2]) in ["mirror", "drip", "zipped", "away"]:
                self.path = f"/{name}"
        if ".git/" in self.path:
            self.serve_git(body)
        elif self.path.startswith("/private/"):
            self.path = self.path.removeprefix("/private")
            if given == "Basic " + base64.b64encode(f"me:{os.environ['CANARY']}".encode()).decode():
                super().do_GET()
            else:
                self.reply(b"", 401)
        elif self.path == "/mirror":
            self.reply(f"{given} {base64.b64encode(given.encode()).decode()}".encode(), reason=given, X_Given=given)
        elif self.path == "/drip":
            self.reply(b"", Content_Length=len(given))
            for byte in given.encode():
                self.wfile.write(bytes([byte]))
                time.sleep(0.002)
        elif self.path == "/zipped":
            self.reply(gzip.compress(given.encode()), Content_Encoding="gzip")
        elif self.path == "/away":
            self.reply(b"", 302, Location="https://other.test/hello")
        elif self.path == "/stream":
            RELEASED.clear()
            self.reply(b"first\n", Content_Length=13)
            self.wfile.write(b"second\n" if RELEASED.wait(30) else b"waited\n")
        elif self.path == "/release":
            RELEASED.set()
            self.reply(b"")
        elif "Upgrade" in self.headers and self.path == "/socket":
            self.reply(b"", 101, Upgrade="websocket", Connection="Upgrade")
            self.wfile.write(self.rfile.readline())
            self.close_connection = True
        elif self.command == "GET":
            super().do_GET()
        else:
            self.reply(body)

    do_POST = do_DELETE = do_TRACE = do_OPTIONS = do_GET

    def serve_git(self, body: bytes) -> None:
        path, _, query = self.path.partition("?")
        if path.startswith("/private/") and "Authorization" not in self.headers:
            return self.reply(b"", 401, WWW_Authenticate="Basic")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path.removeprefix("/private").removeprefix("/locked"),
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], env=variables, input=body, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        self.reply(content, **dict(line.split(": ", 1) for line in head.decode().splitlines()))


class Upstream(Web):
    """Knows `hidden.test`, which the resolver does not."""

    def parse_request(self) -> bool:
        parsed = super().parse_request()
        log("upstream", f"{self.command} {self.path} {self.headers.get('Proxy-Authorization')}")
        return parsed

    def do_GET(self) -> None:
        self.reply(b"from upstream\n")

    def do_CONNECT(self) -> None:
        host, port = self.path.replace("hidden.test", "11.0.0.2").split(":")
        with socket.create_connection((host, port)) as server:
            # A greeting arrives in one piece with the answer.
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + (server.recv(99) if port == "7" else b""))
            other = {server: self.connection, self.connection: server}
            while other:
                source = select.select(other, [], [])[0][0]
                if data := source.recv(65536):
                    other[source].sendall(data)
                else:
                    other.pop(source).shutdown(socket.SHUT_WR)
        self.close_connection = True
