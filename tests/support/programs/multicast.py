"""Joins a multicast group in each way that a TCP socket can. Prints how many of them the kernel then lists."""

import socket
import struct
import sys
from pathlib import Path

DEVICE = int(sys.argv[1])
V4, V6 = socket.AF_INET, socket.AF_INET6
IP_ADD_SOURCE_MEMBERSHIP, MCAST_JOIN_GROUP, MCAST_JOIN_SOURCE_GROUP = 39, 42, 46


def request(family: int, *addresses: str) -> bytes:
    """A `group_req`, or with two addresses a `group_source_req`."""
    layout = "H2x4s120x" if family == V4 else "H6x16s104x"
    packed = (struct.pack(layout, family, socket.inet_pton(family, address)) for address in addresses)
    return struct.pack("L", DEVICE) + b"".join(packed)


joins = [
    (V4, IP_ADD_SOURCE_MEMBERSHIP, b"".join(map(socket.inet_aton, ["239.90.90.1", "192.0.2.1", "192.0.2.2"]))),
    (V4, MCAST_JOIN_GROUP, request(V4, "239.90.90.2")),
    (V4, MCAST_JOIN_SOURCE_GROUP, request(V4, "239.90.90.3", "192.0.2.2")),
    (V6, MCAST_JOIN_GROUP, request(V6, "ff05:5a5a::1")),
    (V6, MCAST_JOIN_SOURCE_GROUP, request(V6, "ff05:5a5a::2", "2001:db8::1")),
]
sockets = [socket.socket(family) for family, _, _ in joins]
for member, (family, option, value) in zip(sockets, joins):
    try:
        member.setsockopt(socket.IPPROTO_IP if family == V4 else socket.IPPROTO_IPV6, option, value)
    except PermissionError:
        pass
print(Path("/proc/net/igmp").read_text().count("5A5A") + Path("/proc/net/igmp6").read_text().count("ff055a5a"))
