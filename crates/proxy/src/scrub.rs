//! Masks secrets in a response, as it streams. A mask is as long as what it covers, so lengths stay true.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderValue, IF_RANGE, RANGE};
use ringfence_base::encodings;

use crate::response::Response;
use crate::route::ProxyError;

const MASK: u8 = b'*';

/// Holds every encoding of every secret.
#[derive(Clone)]
pub struct Scrubber(Arc<[Vec<u8>]>);

/// Edits a request so that its response can be scrubbed: neither a compressed secret nor a part of one, cut
/// out by a range, would be recognised.
pub fn request_uncompressed_whole_body(headers: &mut HeaderMap) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(RANGE);
    headers.remove(IF_RANGE);
}

impl Scrubber {
    pub fn new<'a>(secrets: impl Iterator<Item = &'a str>) -> Self {
        let mut all = BTreeSet::new();
        for secret in secrets.filter(|secret| !secret.is_empty()) {
            all.extend(encodings::of_secret(secret.as_bytes()));
            // A server may return it as the name of a header, which hyper puts in lower case.
            all.insert(secret.to_ascii_lowercase().into_bytes());
        }
        Self(all.into_iter().collect())
    }

    /// Returns whether there was anything to mask.
    fn mask(&self, bytes: &mut [u8]) -> bool {
        // All are found first, because masking one encoding could hide another that overlaps it.
        let mut found = Vec::new();
        for encoding in self.0.iter() {
            for start in memchr::memmem::find_iter(bytes, encoding) {
                found.push(start..start + encoding.len());
            }
        }
        for range in &found {
            bytes[range.clone()].fill(MASK);
        }
        !found.is_empty()
    }

    /// Masks `held`, and takes from it all but a tail that the next bytes could complete to a secret.
    pub fn release(&self, held: &mut Vec<u8>) -> Vec<u8> {
        self.mask(held);
        let mut tail_start = held.len();
        for encoding in self.0.iter() {
            let earliest = held.len().saturating_sub(encoding.len() - 1);
            if let Some(start) =
                (earliest..tail_start).find(|&start| encoding.starts_with(&held[start..]))
            {
                tail_start = start;
            }
        }
        let tail = held.split_off(tail_start);
        std::mem::replace(held, tail)
    }

    /// Masks the values, and drops any header that has a secret in its name.
    fn clean_headers(&self, headers: &HeaderMap) -> HeaderMap {
        let mut cleaned = HeaderMap::new();
        for (name, value) in headers {
            if self.mask(&mut name.as_str().as_bytes().to_vec()) {
                continue;
            }
            let mut bytes = value.as_bytes().to_vec();
            self.mask(&mut bytes);
            if let Ok(value) = HeaderValue::from_bytes(&bytes) {
                cleaned.append(name, value);
            }
        }
        cleaned
    }

    pub(crate) fn clean(
        &self,
        response: hyper::Response<Incoming>,
    ) -> Result<Response, ProxyError> {
        let (head, body) = response.into_parts();
        if head
            .headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity"))
        {
            return Err(ProxyError::Failed(
                "the response is compressed, so it cannot be searched for the credential"
                    .to_owned(),
            ));
        }
        let body = ScrubbedBody {
            body,
            scrubber: self.clone(),
            held: Vec::new(),
            has_data_ended: false,
            trailers: None,
        };
        // The response is made anew, because the old one also holds the server's reason phrase, which is not scrubbed.
        let mut response = Response::new(body.boxed_unsync());
        *response.status_mut() = head.status;
        *response.headers_mut() = self.clean_headers(&head.headers);
        Ok(response)
    }
}

struct ScrubbedBody {
    body: Incoming,
    scrubber: Scrubber,
    /// Bytes that may be the start of a secret.
    held: Vec<u8>,
    has_data_ended: bool,
    /// The scrubbed trailers, until they are sent after the last data.
    trailers: Option<HeaderMap>,
}

impl ScrubbedBody {
    /// Takes in the server's next frame, or `None` at the end. Returns the data that can be passed on now.
    fn accept(&mut self, frame: Option<Frame<Bytes>>) -> Vec<u8> {
        if let Some(frame) = frame {
            if let Some(data) = frame.data_ref() {
                self.held.extend_from_slice(data);
                return self.scrubber.release(&mut self.held);
            }
            self.trailers = frame
                .trailers_ref()
                .map(|trailers| self.scrubber.clean_headers(trailers));
        }
        self.has_data_ended = true;
        std::mem::take(&mut self.held)
    }
}

impl Body for ScrubbedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while !this.has_data_ended {
            let data = match ready!(Pin::new(&mut this.body).poll_frame(context)) {
                Some(Ok(frame)) => this.accept(Some(frame)),
                // What is held may be part of a secret, so it is not passed on.
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => this.accept(None),
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
        Poll::Ready(
            this.trailers
                .take()
                .map(|trailers| Ok(Frame::trailers(trailers))),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.held.is_empty() && self.trailers.is_none()
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD_NO_PAD;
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

    #[test]
    fn masks_hexadecimal_and_the_url_form_of_text_that_is_not_ascii() {
        let scrubber = Scrubber::new(["made-up-é"].into_iter());
        for encoded in ["6d6164652d75702dc3a9", "made-up-%C3%A9"] {
            assert_eq!(streamed(&scrubber, encoded, 3), "*".repeat(encoded.len()));
        }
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
