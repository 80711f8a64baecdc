//! Tells public addresses from all others, after IANA's special-purpose registries.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The kinds of address that are not public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonPublic {
    ThisHost,
    Private,
    CarrierGradeNat,
    Loopback,
    AzurePlatform,
    LinkLocal,
    Reserved,
    Documentation,
    Benchmarks,
    Multicast,
    ReservedOrTeredo,
}

/// The first address of each range, the length of its prefix, and its kind.
const V4: [([u8; 4], u32, NonPublic); 16] = [
    ([0, 0, 0, 0], 8, NonPublic::ThisHost),
    ([10, 0, 0, 0], 8, NonPublic::Private),
    ([100, 64, 0, 0], 10, NonPublic::CarrierGradeNat),
    ([127, 0, 0, 0], 8, NonPublic::Loopback),
    ([168, 63, 129, 16], 32, NonPublic::AzurePlatform),
    ([169, 254, 0, 0], 16, NonPublic::LinkLocal),
    ([172, 16, 0, 0], 12, NonPublic::Private),
    ([192, 0, 0, 0], 24, NonPublic::Reserved),
    ([192, 0, 2, 0], 24, NonPublic::Documentation),
    ([192, 88, 99, 0], 24, NonPublic::Reserved),
    ([192, 168, 0, 0], 16, NonPublic::Private),
    ([198, 18, 0, 0], 15, NonPublic::Benchmarks),
    ([198, 51, 100, 0], 24, NonPublic::Documentation),
    ([203, 0, 113, 0], 24, NonPublic::Documentation),
    ([224, 0, 0, 0], 4, NonPublic::Multicast),
    ([240, 0, 0, 0], 4, NonPublic::Reserved),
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

impl NonPublic {
    /// What kind of address this is, unless it is a public one.
    pub fn of(address: IpAddr) -> Option<Self> {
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
                ([0x2001, 0..0x200, ..], _) => Some(Self::ReservedOrTeredo),
                ([0x2001, 0xdb8, ..] | [0x3fff, 0..0x1000, ..], _) => Some(Self::Documentation),
                (_, Some(inner)) => Self::of(inner.into()),
                ([0x2000..=0x3fff, ..], _) => None,
                _ if address.is_loopback() => Some(Self::Loopback),
                _ if address.is_unicast_link_local() => Some(Self::LinkLocal),
                _ if address.is_unique_local() => Some(Self::Private),
                _ => Some(Self::Reserved),
            },
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::ThisHost => "this host's own",
            Self::Private => "private",
            Self::CarrierGradeNat => "carrier-grade NAT",
            Self::Loopback => "loopback",
            Self::AzurePlatform => "Azure's platform service",
            Self::LinkLocal => "link-local",
            Self::Reserved => "reserved",
            Self::Documentation => "for documentation",
            Self::Benchmarks => "for benchmarks",
            Self::Multicast => "multicast",
            Self::ReservedOrTeredo => "reserved, or a Teredo tunnel's",
        }
    }
}

impl fmt::Display for NonPublic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.description())
    }
}
