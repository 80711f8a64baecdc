//! A lenient reader of a TLS hello, which finds a name wherever some server would.

fn counted<'a>(rest: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = rest
        .split_off(..width)?
        .iter()
        .fold(0, |length, &byte| length << 8 | usize::from(byte));
    rest.split_off(..length.min(rest.len()))
}

pub fn server_names(mut stream: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut handshake = Vec::new();
    while let Some(&[kind @ 0x14..=0x18, 3, _]) = stream.split_off(..3) {
        let record = counted(&mut stream, 2).unwrap_or_default();
        handshake.extend(record.iter().filter(|_| kind == 0x16));
    }
    let mut hello = counted(&mut handshake.strip_prefix(&[1])?, 3)?.get(34..)?;
    // The session, the ciphers and the kinds of compression.
    [1, 2, 1]
        .into_iter()
        .try_for_each(|width| counted(&mut hello, width).map(drop))?;
    let (mut extensions, mut names) = (counted(&mut hello, 2)?, Vec::new());
    while let Some((kind, mut body)) = extensions.split_off(..2).zip(counted(&mut extensions, 2)) {
        let mut list = counted(&mut body, 2)
            .filter(|_| kind == [0, 0])
            .unwrap_or_default();
        while let Some((_, name)) = list.split_off(..1).zip(counted(&mut list, 2)) {
            names.push(name.to_ascii_lowercase());
        }
    }
    Some(names)
}
