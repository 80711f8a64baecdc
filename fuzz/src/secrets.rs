//! The three searches for secrets: in a response, in text that is stored, and in what a set-up leaves.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use ringfence_base::redact::Redactor;
use ringfence_proxy::Scrubber;
use ringfence_workflows::task::Scanner;

use crate::{contains, fields, lines};

const MAX_SECRET: usize = 256;

/// The lines are a secret, the lengths of the pieces, and a response in which each `$` stands for the secret.
pub fn scrub(input: &[u8]) {
    let [secret, lengths, response] = fields(input, b'\n');
    // Masks could join up to a secret that has their character.
    let is_usable = |byte: &u8| (b' '..=b'~').contains(byte) && *byte != b'*';
    if !(8..=MAX_SECRET).contains(&secret.len()) || !secret.iter().all(is_usable) {
        return;
    }
    let scrubber = Scrubber::new(str::from_utf8(secret).into_iter());
    let in_json = serde_json::to_string(str::from_utf8(secret).unwrap()).unwrap();
    let in_base64 = BASE64_STANDARD_NO_PAD.encode(&secret[..secret.len() / 3 * 3]);
    for spelling in [
        secret,
        &in_json.as_bytes()[1..in_json.len() - 1],
        in_base64.as_bytes(),
    ] {
        let sent = response
            .splitn(16, |&byte| byte == b'$')
            .collect::<Vec<_>>()
            .join(spelling);
        let (mut rest, mut held, mut passed) = (&sent[..], Vec::new(), Vec::new());
        let mut lengths = lengths
            .iter()
            .take(64)
            .map(|&length| usize::from(length % 32));
        while !rest.is_empty() {
            held.extend(
                rest.split_off(..lengths.next().unwrap_or(rest.len()).min(rest.len()))
                    .unwrap(),
            );
            passed.extend(scrubber.release(&mut held));
        }
        passed.extend(held);
        assert!(!contains(&passed, spelling) && !contains(&passed, secret));
        assert_eq!(passed.len(), sent.len());
        assert!(
            passed
                .iter()
                .zip(&sent)
                .all(|(passed, sent)| passed == sent || *passed == b'*')
        );
    }
}

/// The lines are a known value and a text. The value goes, and a guess never hides the shell's syntax.
pub fn redact(input: &[u8]) {
    let [known, text] = lines(input);
    let syntax = |text: &str| {
        text.matches([' ', '\n', ';', '|', '&', '$', '`', '(', '<', '>', '\'', '"'])
            .collect::<String>()
    };
    assert_eq!(syntax(&Redactor::default().text(&text)), syntax(&text));

    // The mark itself could complete a value that has a bracket or lies within it.
    if !(8..=MAX_SECRET).contains(&known.len()) || known.contains(['[', ']']) || known == "redacted"
    {
        return;
    }
    let redactor = Redactor::new([known.clone()]);
    let text = text.replacen('$', &known, 16);
    let words: Vec<_> = text.split(' ').map(String::from).collect();
    let masked = redactor.words(&words);
    assert_eq!(masked.len(), words.len());
    assert!(
        !masked
            .iter()
            .chain([&redactor.text(&text), &redactor.known(&text)])
            .any(|out| out.contains(&known))
    );
}

/// The lines are a secret, what comes before it and what comes after.
pub fn scan(input: &[u8]) {
    let [secret, before, after] = fields(input, b'\n');
    let mut scanner = Scanner::default();
    if secret.len() > MAX_SECRET || !scanner.add("T", secret, true) {
        return;
    }
    let plain = [before, secret, after].concat();
    let in_url = percent_encode(&plain, NON_ALPHANUMERIC).to_string();
    let in_json = str::from_utf8(&plain)
        .ok()
        .map(|text| serde_json::to_string(text).unwrap());
    let encoded = [BASE64_STANDARD.encode(&plain), in_url]
        .into_iter()
        .chain(in_json);
    for form in encoded.map(String::into_bytes).chain([plain.clone()]) {
        assert_eq!(scanner.find(&form), Some("T"), "{}", form.escape_ascii());
    }
}
