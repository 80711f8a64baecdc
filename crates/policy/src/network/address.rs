//! Tells public addresses from all others, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const V4: [([u8; 4], u32, &str); 16] = [
    ([0, 0, 0, 0], 8, "this host's own"),
    ([10, 0, 0, 0], 8, "private"),
    ([100, 64, 0, 0], 10, "carrier-grade NAT"),
    ([127, 0, 0, 0], 8, "loopback"),
    ([168, 63, 129, 16], 32, "Azure's platform service"),
    ([169, 254, 0, 0], 16, "link-local"),
    ([172, 16, 0, 0], 12, "private"),
    ([192, 0, 0, 0], 24, "reserved"),
    ([192, 0, 2, 0], 24, "for documentation"),
    ([192, 88, 99, 0], 24, "reserved"),
    ([192, 168, 0, 0], 16, "private"),
    ([198, 18, 0, 0], 15, "for benchmarks"),
    ([198, 51, 100, 0], 24, "for documentation"),
    ([203, 0, 113, 0], 24, "for documentation"),
    ([224, 0, 0, 0], 4, "multicast"),
    ([240, 0, 0, 0], 4, "reserved"),
];

/// The IPv4 address that a translator or a tunnel would deliver this to.
pub(super) fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let join =
        |high: u16, low: u16| Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // Mapped, NAT64, 6to4 and ISATAP.
        [0, 0, 0, 0, 0, 0xffff, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => join(high, low),
        [0x2000..=0x3fff, _, _, _, 0 | 0x200, 0x5efe, high, low] => join(high, low),
        _ => None,
    }
}

/// What kind of address this is, unless it is a public one.
pub fn non_public(address: IpAddr) -> Option<&'static str> {
    match address {
        IpAddr::V4(address) => {
            let holds = |start: [u8; 4], bits: u32| {
                (address.to_bits() ^ u32::from_be_bytes(start)) >> (32 - bits) == 0
            };
            V4.iter()
                .find(|&&(start, bits, _)| holds(start, bits))
                .map(|&(_, _, kind)| kind)
        }
        IpAddr::V6(address) => match (address.segments(), embedded(address)) {
            ([0x2001, 0..0x200, ..], _) => Some("reserved, or a Teredo tunnel's"),
            ([0x2001, 0xdb8, ..] | [0x3fff, 0..0x1000, ..], _) => Some("for documentation"),
            (_, Some(inner)) => non_public(inner.into()),
            ([0x2000..=0x3fff, ..], _) => None,
            _ if address.is_loopback() => Some("loopback"),
            _ if address.is_unicast_link_local() => Some("link-local"),
            _ if address.is_unique_local() => Some("private"),
            _ => Some("reserved"),
        },
    }
}
