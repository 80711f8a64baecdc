"""The ways in which Python programs talk to themselves."""

import asyncio
import ctypes
import multiprocessing
import os
import pty
import socket
import subprocess
import tempfile
import unittest
from multiprocessing import shared_memory


def square(number: int) -> int:
    return number * number


class OwnIpc(unittest.TestCase):
    def test_asyncio(self) -> None:
        async def main() -> tuple[bytes, int]:
            server = await asyncio.start_server(lambda _, writer: writer.write(b"hi\n"), "127.0.0.1", 0)
            reader, _ = await asyncio.open_connection(*server.sockets[0].getsockname())
            return await reader.readline(), await asyncio.to_thread(square, 3)

        self.assertEqual(asyncio.run(main()), (b"hi\n", 9))

    def test_pools(self) -> None:
        for method in ["fork", "forkserver"]:
            with multiprocessing.get_context(method).Pool(2) as pool:
                self.assertEqual(pool.map(square, [2, 3]), [4, 9])

    def test_manager(self) -> None:
        with multiprocessing.Manager() as manager:
            self.assertEqual(manager.dict(a=1)["a"], 1)

    def test_shared_memory(self) -> None:
        made = shared_memory.SharedMemory(create=True, size=8)
        made.buf[0] = 7
        opened = shared_memory.SharedMemory(made.name)
        self.assertEqual(opened.buf[0], 7)
        made.unlink()

    def test_system_v_memory(self) -> None:
        libc = ctypes.CDLL(None)
        libc.shmat.restype = ctypes.c_ssize_t
        segment = libc.shmget(0, 4096, 0o600)
        self.assertNotEqual(libc.shmat(segment, None, 0), -1)
        self.assertEqual(libc.shmctl(segment, 0, None), 0)

    def test_unix_sockets(self) -> None:
        with tempfile.TemporaryDirectory() as temporary:
            for name in ["own.sock", os.path.abspath("whole.sock"), f"{temporary}/s", f"\0own-{os.urandom(8).hex()}"]:
                with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
                    server.bind(name)
                    server.listen()
                    self.assertEqual(os.fsdecode(server.getsockname()), name)
                    client.connect(name)
                    client.send(b"x")
                    self.assertEqual(server.accept()[0].recv(1), b"x")

    def test_datagram_pair_keeps_boundaries(self) -> None:
        left, right = socket.socketpair(type=socket.SOCK_DGRAM)
        left.send(b"a")
        left.send(b"b")
        self.assertEqual(right.recv(9), b"a")

    def test_a_port_that_was_found_free_can_be_used(self) -> None:
        with socket.socket() as probe:
            probe.bind(("", 0))
            port = probe.getsockname()[1]
        with socket.create_server(("", port)), socket.socket() as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.connect(("localhost", port))
            self.assertTrue(client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))

    def test_a_terminal_made_inside(self) -> None:
        child, master = pty.fork()
        if child == 0:
            os.execvp("sh", ["sh", "-c", "printf a >/dev/tty && printf b >$(tty) && read -r line"])
        seen = os.read(master, 2)
        seen += os.read(master, 1) if len(seen) < 2 else b""
        os.write(master, b"\n")
        self.assertEqual((seen, os.waitpid(child, 0)[1]), (b"ab", 0))

    def test_signals_reach_own_processes(self) -> None:
        for send in [os.kill, os.killpg]:
            child = subprocess.Popen(["sleep", "60"], start_new_session=True)
            send(child.pid, 15)
            self.assertEqual(child.wait(), -15)

    def test_unnamed_files(self) -> None:
        for directory in [".", "/tmp", tempfile.gettempdir()]:
            unnamed = os.open(directory, os.O_TMPFILE | os.O_RDWR)
            os.write(unnamed, b"x")
            name = f"{directory}/named-{os.urandom(8).hex()}"
            os.link(f"/proc/self/fd/{unnamed}", name, src_dir_fd=0, follow_symlinks=True)
            with open(name) as named:
                self.assertEqual(named.read(), "x")
            os.unlink(name)


if __name__ == "__main__":
    unittest.main(warnings="ignore")
