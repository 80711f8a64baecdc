//! Masks secrets in a response, as it streams. A mask is as long as what it covers, so lengths stay true.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderValue, IF_RANGE, RANGE};

use crate::http::Response;
use crate::route::Stop;

const MASK: u8 = b'*';
/// Encoders differ in which punctuation they escape.
const KEPT_IN_URLS: [&str; 4] = ["-._~", "-._~/", "-._*", "-._~!*'()"];
/// Those of Go, Gson and .NET.
const ESCAPED_IN_JSON: [&str; 3] = ["<>&", "<>&='", "<>&'+`"];

/// Every spelling of every secret.
#[derive(Clone)]
pub struct Scrubber(Arc<[Vec<u8>]>);

/// Neither a compressed secret nor a slice of one would be recognised.
pub fn ask_for_whole_text(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(RANGE);
    headers.remove(IF_RANGE);
}

/// The secret as it is, in URLs, in JSON, in lower case (as in a header's name) and in Base64.
fn spellings(secret: &str) -> Vec<String> {
    let escape = |text: &str, chosen: &dyn Fn(char) -> bool, start: &str, upper: bool| -> String {
        let hex = |c: char| {
            if upper {
                format!("{:02X}", c as u32)
            } else {
                format!("{:02x}", c as u32)
            }
        };
        text.chars()
            .map(|c| {
                if chosen(c) {
                    format!("{start}{}", hex(c))
                } else {
                    c.into()
                }
            })
            .collect()
    };
    let json = secret.replace('\\', "\\\\").replace('"', "\\\"");
    let mut all = vec![
        secret.to_owned(),
        secret.to_ascii_lowercase(),
        json.replace('/', "\\/"),
        json.clone(),
    ];
    for upper in [true, false] {
        for kept in KEPT_IN_URLS {
            let url = escape(
                secret,
                &|c| !c.is_ascii_alphanumeric() && !kept.contains(c),
                "%",
                upper,
            );
            all.extend([url.replace("%20", "+"), url]);
        }
        all.extend(
            ESCAPED_IN_JSON.map(|escaped| escape(&json, &|c| escaped.contains(c), "\\u00", upper)),
        );
    }
    // Base64 depends on where in a group of three bytes the secret starts. Only whole groups are its own.
    for skipped in 0..3 {
        let rest = secret.as_bytes().get(skipped..).unwrap_or_default();
        all.extend(
            [&BASE64_STANDARD_NO_PAD, &BASE64_URL_SAFE_NO_PAD]
                .map(|engine| engine.encode(&rest[..rest.len() / 3 * 3])),
        );
    }
    all
}

impl Scrubber {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Self {
        let all: std::collections::BTreeSet<_> = secrets
            .flat_map(spellings)
            .filter(|spelling| !spelling.is_empty())
            .collect();
        Self(all.into_iter().map(String::into_bytes).collect())
    }

    /// Returns whether there was anything to mask.
    fn mask(&self, bytes: &mut [u8]) -> bool {
        // All are found first, because masking one spelling could spoil another that overlaps it.
        let found: Vec<_> = self
            .0
            .iter()
            .flat_map(|spelling| {
                memchr::memmem::find_iter(bytes, spelling)
                    .map(|start| start..start + spelling.len())
            })
            .collect();
        found
            .iter()
            .for_each(|range| bytes[range.clone()].fill(MASK));
        !found.is_empty()
    }

    /// Masks `held`, and takes from it all but a tail that the next bytes could complete to a secret.
    pub fn release(&self, held: &mut Vec<u8>) -> Vec<u8> {
        self.mask(held);
        let unfinished = |spelling: &Vec<u8>| {
            (held.len().saturating_sub(spelling.len() - 1)..held.len())
                .find(|&start| spelling.starts_with(&held[start..]))
        };
        let tail = held.split_off(
            self.0
                .iter()
                .filter_map(unfinished)
                .min()
                .unwrap_or(held.len()),
        );
        std::mem::replace(held, tail)
    }

    fn clean_headers(&self, headers: &HeaderMap) -> HeaderMap {
        let plainly_named = headers
            .iter()
            .filter(|(name, _)| !self.mask(&mut name.as_str().as_bytes().to_vec()));
        let cleaned = plainly_named.filter_map(|(name, value)| {
            let mut bytes = value.as_bytes().to_vec();
            self.mask(&mut bytes);
            Some((name.clone(), HeaderValue::from_bytes(&bytes).ok()?))
        });
        cleaned.collect()
    }

    pub(crate) fn clean(&self, response: hyper::Response<Incoming>) -> Result<Response, Stop> {
        let (head, body) = response.into_parts();
        if head
            .headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity"))
        {
            return Err(Stop::Failed(
                "the response is compressed, so it cannot be searched for the credential"
                    .to_owned(),
            ));
        }
        // A new response, because the old one also holds the server's own status line.
        let mut response = Response::new(
            Scrubbed {
                body,
                scrubber: self.clone(),
                held: Vec::new(),
                last: None,
            }
            .boxed_unsync(),
        );
        (*response.status_mut(), *response.headers_mut()) =
            (head.status, self.clean_headers(&head.headers));
        Ok(response)
    }
}

struct Scrubbed {
    body: Incoming,
    scrubber: Scrubber,
    held: Vec<u8>,
    /// Set once the data has ended, to the trailers if any are still to go.
    last: Option<Option<HeaderMap>>,
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            if let Some(trailers) = &mut this.last {
                return Poll::Ready(
                    trailers
                        .take()
                        .map(|trailers| Ok(Frame::trailers(trailers))),
                );
            }
            // After an error, what is held is dropped.
            let data = match ready!(Pin::new(&mut this.body).poll_frame(context))
                .transpose()?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => {
                    this.held.extend_from_slice(&data);
                    this.scrubber.release(&mut this.held)
                }
                end => {
                    let trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    this.last =
                        Some(trailers.map(|trailers| this.scrubber.clean_headers(&trailers)));
                    std::mem::take(&mut this.held)
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.held.is_empty() && !matches!(self.last, Some(Some(_)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn streamed(scrubber: &Scrubber, text: &str, chunk: usize) -> String {
        let (mut held, mut out) = (Vec::new(), Vec::new());
        for bytes in text.as_bytes().chunks(chunk) {
            held.extend_from_slice(bytes);
            out.extend(scrubber.release(&mut held));
        }
        String::from_utf8([out, held].concat()).unwrap()
    }

    #[test]
    fn holds_back_only_what_could_become_a_secret() {
        let scrubber = Scrubber::new(["made-up-secret"].into_iter());
        assert_eq!(
            scrubber.release(&mut b"data: 1\n\n".to_vec()),
            b"data: 1\n\n"
        );
        assert_eq!(scrubber.release(&mut b"data: made-u".to_vec()), b"data: ");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_secret_is_masked_however_it_is_split_or_aligned(secret in "[a-zA-Z0-9/+_-]{12,40}", before in "[ :.]{0,9}", chunk in 1..20_usize) {
            let scrubber = Scrubber::new([secret.as_str()].into_iter());
            let text = format!("{before}{secret}.");
            prop_assert_eq!(streamed(&scrubber, &text, chunk), format!("{before}{}.", "*".repeat(secret.len())));
            let encoded = streamed(&scrubber, &BASE64_STANDARD_NO_PAD.encode(&text), chunk);
            prop_assert!(encoded.matches('*').count() >= (secret.len() - 2) / 3 * 4, "{}", encoded);
        }
    }
}
