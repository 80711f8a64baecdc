//! Rules on the methods and paths of HTTP requests.

use std::fmt;

use ringfence_base::text::escaped;

/// Stands for the method of a request that asks to become a WebSocket, which can then carry anything.
pub const WEBSOCKET: &str = "WEBSOCKET";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    /// `*` stands for any one segment that is not empty.
    segments: Vec<String>,
    /// Whether the pattern ends in `/**`, so that more segments may follow.
    open: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestRule {
    /// `None` for any.
    method: Option<String>,
    path: PathPattern,
}

/// The decoded segments of `path`, unless servers disagree on what it means.
pub(super) fn segments(path: &str) -> Option<Vec<String>> {
    if path.contains("//") {
        return None;
    }
    path.strip_prefix('/')?
        .split('/')
        .map(decode_segment)
        .collect()
}

/// `None` for a segment that some server would take for several, for `..`, or would decode again.
fn decode_segment(segment: &str) -> Option<String> {
    let mut bytes = segment.bytes();
    let mut decoded = Vec::new();
    while let Some(byte) = bytes.next() {
        if byte == b'%' {
            let high = char::from(bytes.next()?).to_digit(16)?;
            let low = char::from(bytes.next()?).to_digit(16)?;
            decoded.push((high * 16 + low) as u8);
        } else {
            decoded.push(byte);
        }
    }
    let is_ambiguous = |byte: &u8| byte.is_ascii_control() || b"/\\%;?#".contains(byte);
    let is_dot_segment = !decoded.is_empty() && decoded.iter().all(|byte| b". ".contains(byte));
    if is_dot_segment || decoded.iter().any(is_ambiguous) {
        return None;
    }
    String::from_utf8(decoded).ok()
}

impl PathPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let stem = text.strip_suffix("/**");
        let parts = match stem {
            Some("") => Some(Vec::new()),
            Some(stem) => segments(stem),
            None => segments(text),
        };
        match parts {
            Some(segments)
                if segments
                    .iter()
                    .all(|part| part == "*" || !part.contains('*')) =>
            {
                Ok(Self {
                    segments,
                    open: stem.is_some(),
                })
            }
            _ => Err(format!(
                "`{}` is not a plain path, with `*` for a whole segment and `/**` at its end",
                escaped(text)
            )),
        }
    }

    pub fn matches(&self, path: &str) -> bool {
        if self.open && self.segments.is_empty() {
            return true;
        }
        let Some(found) = segments(path) else {
            return false;
        };
        let is_length_right = if self.open {
            found.len() >= self.segments.len()
        } else {
            found.len() == self.segments.len()
        };
        let agrees = |(wanted, found): (&String, &String)| {
            if wanted == "*" {
                !found.is_empty()
            } else {
                wanted == found
            }
        };
        is_length_right && self.segments.iter().zip(&found).all(agrees)
    }
}

impl RequestRule {
    /// Reads `METHOD /path`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_method =
            |word: &str| word == "*" || word.bytes().all(|byte| byte.is_ascii_alphabetic());
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [method, path] if is_method(method) => Ok(Self {
                method: match method {
                    "*" => None,
                    _ => Some(method.to_ascii_uppercase()),
                },
                path: PathPattern::parse(path)?,
            }),
            _ => Err(format!(
                "`{}` is not a method and a path, such as `GET /docs/**`",
                escaped(text)
            )),
        }
    }

    pub fn matches(&self, method: &str, path: &str) -> bool {
        self.method.as_ref().is_none_or(|wanted| wanted == method) && self.path.matches(path)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for segment in &self.segments {
            write!(f, "/{}", escaped(segment))?;
        }
        f.write_str(if self.open { "/**" } else { "" })
    }
}

impl fmt::Display for RequestRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.path)
    }
}
