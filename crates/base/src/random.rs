//! The one source of randomness.

use crate::text::hex;

/// At most 256 bytes from the kernel.
pub fn bytes<const N: usize>() -> [u8; N] {
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    // No input can cause a failure, and no caller could go on safely after one.
    ringfence_sys::fill_randomly(&mut bytes).expect("the kernel gives random bytes");
    bytes
}

/// 128 bits in hexadecimal, which nobody can guess.
pub fn token() -> String {
    hex(&bytes::<16>())
}

/// Short enough to type, and not a secret.
pub fn short_id() -> String {
    hex(&bytes::<4>())
}

pub const NAME_LENGTH: usize = 8;

/// Letters and digits, for a file that must not collide with another.
pub fn name() -> String {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let letter = |byte: u8| char::from(ALPHABET[usize::from(byte % 32)]);
    bytes::<NAME_LENGTH>().into_iter().map(letter).collect()
}
