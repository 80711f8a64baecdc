//! SHA-256 digests in lower-case hexadecimal.

use sha2::{Digest, Sha256};

use crate::text::hex;

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

/// Each part is hashed after its length, so moving a boundary between parts changes the digest.
pub fn sha256_of_parts<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut digest = Sha256::new();
    for part in parts {
        digest.update((part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    hex(&digest.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored trust records and the names of cache directories depend on these values.
    #[test]
    fn the_digests_keep_their_format() {
        assert_eq!(
            sha256("abc"),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
        assert_eq!(
            sha256_of_parts([&b"ab"[..], b""]),
            sha256(b"\0\0\0\0\0\0\0\x02ab\0\0\0\0\0\0\0\0")
        );
    }
}
