"""The hosts, resolver and servers of the network tests, in namespaces of their own with no route out.

Every host serves HTTP (80), HTTPS (443), HTTP/2 (8443), a proxy (3128) and an echo (7, 5432, 5433).
With `--ssh` it also serves ssh (22). The servers end at the end of stdin.
"""

import asyncio
import contextlib
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import package_indexes
from web_server import Upstream, Web, log

OUT = Path(os.environ["OUT"])
# Addresses in 11/8 are public, but here they lead only to this process.
HOSTS = {
    "allowed.test": ["11.0.0.1"],
    "sub.allowed.test": ["11.0.0.1"],
    "other.test": ["11.0.0.2"],
    "uncertified.test": ["11.0.0.2"],
    "private.test": ["10.0.0.1"],
    "loop.test": ["127.0.0.1"],
    "mixed.test": ["10.0.0.1", "11.0.0.1"],
    "rebinding.test": ["11.0.0.1"],
}
CERTIFIED = ",".join(f"DNS:{name}" for name in [*HOSTS, "hidden.test"] if name != "uncertified.test")
SET_UP = f"""
ip link set lo up
for address in 11.0.0.1 11.0.0.2 10.0.0.1; do ip address add $address/32 dev lo; done
echo 'nameserver 11.0.0.2' > resolv.conf; echo '127.0.0.1 localhost' > hosts; echo 'hosts: files dns' > nsswitch.conf
for file in resolv.conf hosts nsswitch.conf; do mount --bind $file /etc/$file; done
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
$new -subj /CN=lab -keyout ca.key -out ca.pem 2> /dev/null
$new -subj /CN=host -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName={CERTIFIED} 2> /dev/null
mkdir www; echo hello > www/hello
git clone -q --bare {os.getcwd()} www/repo.git
"""


class Names(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        question, server = self.request
        labels, at = [], 12
        while question[at]:
            labels.append(question[at + 1 : at + 1 + question[at]].decode())
            at += 1 + question[at]
        name, wants_address = ".".join(labels), question[at + 1 : at + 3] == b"\0\1"
        log("dns", name)
        found = HOSTS.get(name, []) if wants_address else []
        if name == "rebinding.test" and wants_address:
            HOSTS[name] = ["10.0.0.1"]
        head = question[:2] + struct.pack("!5H", 0x8180 if name in HOSTS else 0x8183, 1, len(found), 0, 0)
        records = [b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) for address in found]
        server.sendto(head + question[12 : at + 5] + b"".join(records), self.client_address)


class Echo(socketserver.StreamRequestHandler):
    """Speaks first, and answers only once the client has finished."""

    def handle(self) -> None:
        self.wfile.write(f"port {self.connection.getsockname()[1]}\n".encode())
        data = self.rfile.read()
        log("echo", len(data))
        self.wfile.write(data)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 4096
    tls = None

    def finish_request(self, request: socket.socket, client: tuple[str, int]) -> None:
        with contextlib.suppress(OSError), self.tls.wrap_socket(request, True) if self.tls else request as stream:
            super().finish_request(stream, client)


async def serve_ssh() -> None:
    with warnings.catch_warnings(action="ignore"):
        import asyncssh

    class Open(asyncssh.SSHServer):
        def begin_auth(self, username: str) -> bool:
            return False

    async def run(process: asyncssh.SSHServerProcess) -> None:
        child = await asyncio.create_subprocess_shell(process.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

        async def feed() -> None:
            while data := await process.stdin.read(65536):
                child.stdin.write(data)
            child.stdin.close()

        feeding = asyncio.create_task(feed())
        while data := await child.stdout.read(65536):
            process.stdout.write(data)
        process.exit(await child.wait())
        feeding.cancel()

    key = asyncssh.generate_private_key("ssh-ed25519")
    await asyncssh.create_server(Open, "0.0.0.0", 22, server_host_keys=[key], process_factory=run, encoding=None)
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)


subprocess.run(["bash", "-ec", SET_UP], cwd=OUT, check=True)
os.chdir(OUT)
package_indexes.publish(OUT / "www")
subprocess.Popen(["setpriv", "--pdeathsig", "KILL", "nghttpd", "-d", "www", "8443", "host.key", "host.pem"])
handlers = {80: Web, 443: Web, 3128: Upstream, 7: Echo, 5432: Echo, 5433: Echo}
servers = {port: Server(("", port), handler) for port, handler in handlers.items()}
servers[443].tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
servers[443].tls.load_cert_chain("host.pem", "host.key")
for server in [*servers.values(), socketserver.UDPServer(("11.0.0.2", 53), Names)]:
    threading.Thread(target=server.serve_forever, daemon=True).start()
while socket.socket().connect_ex(("127.0.0.1", 8443)):
    time.sleep(0.01)
if sys.argv[1:] == ["--ssh"]:
    asyncio.run(serve_ssh())
else:
    print("ready", flush=True)
    sys.stdin.read()
