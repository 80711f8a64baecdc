//! The text encoding of a settings file. A copy has that of its original, so that a tool reads both alike.

use ringfence_base::text::without_bom;

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Utf8 {
        has_bom: bool,
    },
    Utf16 {
        is_big_endian: bool,
    },
    /// Any other extension of ASCII. Each byte stands for itself.
    Bytes,
}

impl Encoding {
    pub fn decode(bytes: &[u8]) -> Result<(Self, String), String> {
        let (encoding, text) =
            if let [first @ 0xfe, 0xff, rest @ ..] | [first @ 0xff, 0xfe, rest @ ..] = bytes {
                let is_big_endian = *first == 0xfe;
                let unit = if is_big_endian {
                    u16::from_be_bytes
                } else {
                    u16::from_le_bytes
                };
                let (pairs, odd) = rest.as_chunks::<2>();
                let text = char::decode_utf16(pairs.iter().copied().map(unit))
                    .collect::<Result<String, _>>();
                match text {
                    Ok(text) if odd.is_empty() => (Self::Utf16 { is_big_endian }, text),
                    _ => return Err("it starts as UTF-16, but is not".to_owned()),
                }
            } else {
                let rest = without_bom(bytes);
                match str::from_utf8(rest) {
                    Ok(text) => (
                        Self::Utf8 {
                            has_bom: rest.len() < bytes.len(),
                        },
                        text.to_owned(),
                    ),
                    Err(_) => (Self::Bytes, rest.iter().copied().map(char::from).collect()),
                }
            };
        if text.contains('\0') {
            return Err("it has NUL bytes; save it as UTF-8".to_owned());
        }
        Ok((encoding, text))
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 { has_bom: false } => text.into(),
            Self::Utf8 { has_bom: true } => format!("\u{feff}{text}").into(),
            Self::Utf16 { is_big_endian } => {
                let pair = if is_big_endian {
                    u16::to_be_bytes
                } else {
                    u16::to_le_bytes
                };
                [0xfeff]
                    .into_iter()
                    .chain(text.encode_utf16())
                    .flat_map(pair)
                    .collect()
            }
            Self::Bytes => text
                .chars()
                .map(|letter| u8::try_from(letter).unwrap_or(b'?'))
                .collect(),
        }
    }
}
