//! A lenient reader of a TLS hello, which finds a name wherever some server would.

const HANDSHAKE_RECORD: u8 = 0x16;
const SERVER_NAME_EXTENSION: [u8; 2] = [0, 0];

/// Takes a field that starts with its length in `width` bytes. One that is cut short counts too.
fn take_prefixed<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest
        .split_off(..width)?
        .iter()
        .fold(0, |length, &byte| length << 8 | usize::from(byte));
    rest.split_off(..length.min(rest.len()))
}

pub fn server_names(mut stream: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut handshake = Vec::new();
    while let Some(&[kind @ 0x14..=0x18, 3, _]) = stream.split_off(..3) {
        let record = take_prefixed(&mut stream, 2).unwrap_or_default();
        if kind == HANDSHAKE_RECORD {
            handshake.extend(record);
        }
    }
    let mut hello = take_prefixed(&mut handshake.strip_prefix(&[1])?, 3)?.get(34..)?;
    // The session, the ciphers and the kinds of compression.
    for width in [1, 2, 1] {
        take_prefixed(&mut hello, width)?;
    }
    let mut extensions = take_prefixed(&mut hello, 2)?;
    let mut names = Vec::new();
    while let Some((kind, mut body)) = extensions
        .split_off(..2)
        .zip(take_prefixed(&mut extensions, 2))
    {
        if kind != SERVER_NAME_EXTENSION {
            continue;
        }
        let mut list = take_prefixed(&mut body, 2).unwrap_or_default();
        while let Some((_, name)) = list.split_off(..1).zip(take_prefixed(&mut list, 2)) {
            names.push(name.to_ascii_lowercase());
        }
    }
    Some(names)
}
