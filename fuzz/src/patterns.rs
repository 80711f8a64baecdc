//! Hosts, request paths and globs.

use std::net::IpAddr;
use std::path::Path;

use percent_encoding::percent_decode_str;
use ringfence_policy::Glob;
use ringfence_policy::network::{Destination, Host, NonPublic, Pattern, RequestRule};

use crate::lines;
use crate::text::assert_one_line;

/// Whether `inet_aton` may take it for an address.
fn is_numeric(name: &str) -> bool {
    name.split('.')
        .all(|part| u32::from_str_radix(part.strip_prefix("0x").unwrap_or(part), 16).is_ok())
        && name
            .split('.')
            .all(|part| part.starts_with("0x") || part.parse::<u32>().is_ok())
}

/// The lines are a destination and two patterns.
pub fn host(input: &[u8]) {
    let [to, patterns @ ..] = lines::<3>(input);
    let to = Destination::parse(&to, 443).ok();
    if let Some(to) = &to {
        assert_one_line(&to.to_string());
        assert_eq!(Destination::parse(&to.to_string(), 1).as_ref(), Ok(to));
        assert_eq!(
            Host::parse(&to.host.to_string().to_uppercase()).as_ref(),
            Ok(&to.host)
        );
        assert!(Pattern::parse(&to.to_string()).unwrap().covers(to));
        match &to.host {
            Host::Name(name) => assert!(!is_numeric(name.as_str())),
            Host::Address(IpAddr::V6(address)) => assert_eq!(address.to_ipv4_mapped(), None),
            &Host::Address(IpAddr::V4(address)) => {
                assert_eq!(
                    NonPublic::of(address.into()),
                    NonPublic::of(address.to_ipv6_mapped().into())
                );
            }
        }
    }
    let patterns = patterns.map(|text| {
        let parsed = Pattern::parse(&text);
        match &parsed {
            Ok(pattern) => assert_eq!(Pattern::parse(&pattern.to_string()), parsed),
            Err((message, help)) => assert_one_line(&format!("{message}{help}")),
        }
        parsed.ok()
    });
    if let (Some(to), [Some(wide), Some(narrow)]) = (to, patterns) {
        assert!(wide.includes(&wide));
        assert!(!wide.includes(&narrow) || !narrow.covers(&to) || wide.covers(&to));
    }
}

/// The segments that the most lenient server would find: it decodes twice, drops parameters and
/// resolves `..`.
pub fn as_served(path: &str) -> Vec<String> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (path, mut segments) = (decoded(&decoded(path)), Vec::new());
    for segment in path
        .split(['?', '#', '\0'])
        .next()
        .unwrap()
        .split(['/', '\\'])
    {
        let segment = segment.split(';').next().unwrap();
        match segment.trim_matches(' ') {
            ".." => drop(segments.pop()),
            "." => {}
            _ if segment.is_empty() => {}
            _ => segments.push(segment.to_owned()),
        }
    }
    segments
}

/// The lines are a path and a rule.
pub fn request_path(input: &[u8]) {
    let [path, rule] = lines(input);
    let fixed = RequestRule::parse("GET /a/*/c/**").unwrap();
    assert!(!fixed.matches("POST", &path));
    if fixed.matches("GET", &path) {
        assert!(
            matches!(&as_served(&path)[..], [a, _, c, ..] if a == "a" && c == "c"),
            "{path}"
        );
    }
    match RequestRule::parse(&rule) {
        Ok(rule) => {
            assert_one_line(&rule.to_string());
            let is_open = rule.to_string().ends_with(" /**");
            assert!(is_open || !rule.matches("GET", &format!("{path}/../x")));
        }
        Err(message) => assert_one_line(&message),
    }
}

/// Whether globset gives the syntax the same meaning. It matches bytes, lets a class match `/`, and reads `**`
/// before it expands braces.
fn is_common(pattern: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| pattern.contains(part));
    let is_odd = |name: &str| matches!(name, "" | ".") || (name.contains("**") && name != "**");
    pattern.is_ascii()
        && !(pattern.split('/').any(is_odd) || pattern.ends_with("**") || has(&["\\/"]))
        && !(has(&["{"]) && has(&["*", "/", "."]))
        && !(has(&["["]) && has(&["/", "--"]))
        && pattern.matches('-').count() < 2
}

/// The lines are a glob and a path.
pub fn glob(input: &[u8]) {
    let [pattern, path] = lines(input);
    let globs = match Glob::parse(&pattern) {
        Ok(globs) => globs,
        Err(message) => return assert_one_line(&message),
    };
    let matches = |path: &Path| globs.iter().any(|glob| glob.after(path).matched());
    let found = matches(path.as_ref());
    assert!(!found || matches(&Path::new(&path).join("below")));

    let is_plain = path.is_ascii() && path.split('/').all(|name| !matches!(name, "" | "." | ".."));
    let can_be_empty = matches(Path::new(""));
    if !is_common(&pattern) || !is_plain || can_be_empty || path.len() > 4096 {
        return;
    }
    let mut peer = globset::GlobBuilder::new(&pattern);
    let Ok(peer) = peer.literal_separator(true).empty_alternates(true).build() else {
        return;
    };
    let peer = peer.compile_matcher();
    let mut above = Path::new(&path).ancestors().filter(|above| *above != "");
    let has_class = pattern.contains('[');
    assert_eq!(
        found,
        above.any(|above| peer.is_match(above) && !(has_class && above.iter().count() > 1))
    );
}
