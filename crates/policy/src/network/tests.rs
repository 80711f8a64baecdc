use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

fn rules(texts: &[&str]) -> Vec<Sourced<Pattern>> {
    texts
        .iter()
        .map(|text| Sourced::new(Pattern::parse(text).unwrap(), Origin::BuiltIn("test")))
        .collect()
}

pub(crate) fn filter(allow: &[&str], deny: &[&str]) -> Filter {
    Filter {
        asks: false,
        origin: Origin::BuiltIn("test"),
        allow: rules(allow),
        deny: rules(deny),
        caps: Vec::new(),
        local: None,
        limited: None,
        requests: Vec::new(),
        credentials: Vec::new(),
        tokens: Vec::new(),
        upstream: true,
        socks: true,
    }
}

fn to(text: &str) -> Destination {
    Destination::parse(text, 443).unwrap()
}

#[test]
fn patterns_match_whole_labels() {
    let hosts = [
        "example.com",
        "a.example.com",
        "a.b.example.com",
        "badexample.com",
        "example.com.example.net",
    ];
    for (pattern, expected) in [
        ("example.com", [true, false, false, false, false]),
        ("EXAMPLE.com.", [true, false, false, false, false]),
        ("*.example.com", [false, true, true, false, false]),
        ("**.example.com", [true, true, true, false, false]),
        ("**.example.com:443", [true, true, true, false, false]),
        ("**.example.com:80", [false; 5]),
        ("*", [true; 5]),
    ] {
        assert_eq!(
            hosts.map(|host| filter(&[pattern], &[]).admit(&to(host)).is_ok()),
            expected,
            "{pattern}"
        );
    }
    assert!(filter(&[], &[]).admit(&to("example.com")).is_err());
}

#[test]
fn what_a_resolver_could_read_differently_is_no_host() {
    let long = format!("{}.com", "a".repeat(64));
    for text in [
        "",
        ".",
        "a..com",
        ".com",
        "example.com..",
        "a\0.example.com",
        "a b.com",
        "a%2e.com",
        "a@b.com",
        "é.com",
        "2130706433",
        "0x7f000001",
        "0x7f.1",
        "127.1",
        "0177.0.0.1",
        "127.0.0.01",
        "1.2.3.4.5",
        "[127.0.0.1]",
        "fe80::1%lo",
        "a.com:0",
        "a.com:+1",
        &long,
    ] {
        assert!(Destination::parse(text, 443).is_err(), "{text:?}");
    }
    for text in [
        "a.*.com",
        "*example.com",
        "*.1.2.3.4",
        "**",
        "https://example.com",
        "10.0.0.0/8",
        "example.com:http",
    ] {
        assert!(Pattern::parse(text).is_err(), "{text:?}");
    }
}

const NOT_PUBLIC: [&str; 19] = [
    "0.0.0.0",
    "10.1.2.3",
    "100.100.100.200",
    "127.9.9.9",
    "168.63.129.16",
    "169.254.169.254",
    "172.16.0.0",
    "172.31.255.255",
    "192.0.0.192",
    "192.0.2.1",
    "192.88.99.1",
    "192.168.0.1",
    "198.18.0.2",
    "198.19.255.255",
    "198.51.100.1",
    "203.0.113.1",
    "224.0.0.1",
    "240.0.0.1",
    "255.255.255.255",
];

#[test]
fn a_non_public_address_is_known_in_every_embedding() {
    let embeddings = |text: &str| {
        let bits = text.parse::<Ipv4Addr>().unwrap().to_bits();
        let sixtofour = format!("2002:{:x}:{:x}::1", bits >> 16, bits & 0xffff);
        [
            text.to_owned(),
            format!("::ffff:{text}"),
            format!("64:ff9b::{text}"),
            sixtofour,
            format!("2600::5efe:{text}"),
        ]
    };
    let is_public = |text: &String| NonPublic::of(text.parse().unwrap()).is_none();
    let others = [
        "::",
        "::1",
        "::1.1.1.1",
        "::ffff:0:1.1.1.1",
        "64:ff9b:1::1",
        "100::1",
        "2001::1",
        "2001:db8::1",
        "3fff::1",
        "fc00::1",
        "fd00:ec2::254",
        "fe80::1",
        "fec0::1",
        "ff02::1",
    ];
    for text in NOT_PUBLIC
        .into_iter()
        .flat_map(embeddings)
        .chain(others.map(Into::into))
    {
        assert!(!is_public(&text), "{text}");
        assert!(filter(&["*"], &[]).admit(&to(&text)).is_err(), "{text}");
        assert!(
            filter(&["*"], &[])
                .admit_address(&to("example.com"), text.parse().unwrap())
                .is_err(),
            "{text}"
        );
    }
    let neighbours = [
        "9.255.255.255",
        "11.0.0.0",
        "100.128.0.0",
        "172.15.255.255",
        "172.32.0.0",
        "198.20.0.0",
        "223.255.255.255",
    ];
    assert!(
        neighbours
            .into_iter()
            .flat_map(embeddings)
            .chain(["2600::1".into()])
            .all(|text| is_public(&text))
    );
}

#[test]
fn only_an_exact_rule_or_the_switch_opens_a_local_address() {
    let admits = |filter: &Filter, text| filter.admit(&to(text)).is_ok();
    let literal = filter(&["127.0.0.1", "*"], &[]);
    assert!(admits(&literal, "127.0.0.1") && admits(&literal, "[::ffff:127.0.0.1]"));
    assert!(
        !admits(&literal, "localhost")
            && !admits(&literal, "a.localhost")
            && !admits(&literal, "127.0.0.2")
    );

    let (mut named, private) = (filter(&["example.com"], &["10.0.0.2"]), |last: u8| {
        IpAddr::from([10, 0, 0, last])
    });
    assert!(named.admit_address(&to("example.com"), private(1)).is_err());
    named.local = Some(Origin::BuiltIn("test"));
    assert!(named.admit_address(&to("example.com"), private(1)).is_ok());
    assert!(
        named.admit_address(&to("example.com"), private(2)).is_err() && !admits(&named, "10.0.0.1")
    );
}

#[test]
fn an_address_is_no_way_around_the_rules_on_a_name() {
    let mut filter = filter(&["*"], &["denied.example.com"]);
    filter
        .requests
        .push((rules(&["ruled.example.com"]).remove(0), Vec::new()));
    let admits = |host, name| filter.admit_server_name(&to(host), name).is_ok();
    assert!(
        admits("a.example.com", "A.example.com.:8") && !admits("a.example.com", "b.example.com")
    );
    assert!(admits("11.0.0.1", "a.example.com"));
    assert!(!admits("11.0.0.1", "denied.example.com") && !admits("11.0.0.1", "ruled.example.com"));
}

#[test]
fn a_path_that_servers_read_differently_matches_no_rule_on_paths() {
    let rule = RequestRule::parse("get /repos/*/docs/**").unwrap();
    for path in [
        "/repos/a/docs",
        "/repos/a/docs/",
        "/repos/a/%64ocs/b%20c/d.txt",
    ] {
        assert!(
            rule.matches("GET", path) && !rule.matches("POST", path),
            "{path}"
        );
    }
    for tail in [
        "..", "../x", "./x", "%2e%2E/x", "..;/x", "a%2fb", "a%5cb", "a\\b", "%252e", "%00",
        "%c0%ae", "%", "%zz", "/x", "..%20",
    ] {
        let path = format!("/repos/a/docs/{tail}");
        assert!(!rule.matches("GET", &path), "{path}");
        assert!(RequestRule::parse("* /**").unwrap().matches("GET", &path));
    }
    assert!(
        [
            "/repos/a/Docs",
            "/repos/a/docsx",
            "/repos/a/b/docs",
            "/repos"
        ]
        .iter()
        .all(|path| !rule.matches("GET", path))
    );
    assert!(
        [
            "GET",
            "/a",
            "GET a",
            "GET /a*",
            "GET /**/a",
            "GET /a?b",
            "GET /a /b"
        ]
        .iter()
        .all(|text| RequestRule::parse(text).is_err())
    );
}

const PATTERNS: &[&str] = &[
    "*",
    "*:80",
    "example.com",
    "*.example.com",
    "**.example.com:443",
    "a.example.com",
    "localhost",
    "10.0.0.1",
];
const HOSTS: &[&str] = &[
    "example.com",
    "example.com:80",
    "a.example.com",
    "example.net",
    "localhost",
    "10.0.0.1",
    "[64:ff9b::10.0.0.1]",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_denial_always_wins(allow in prop::collection::vec(select(PATTERNS), 0..4), deny in select(PATTERNS), host in select(HOSTS)) {
        let (before, after, host) = (filter(&allow, &[]), filter(&allow, &[deny]), to(host));
        prop_assert!(after.admit(&host).is_ok() <= (before.admit(&host).is_ok() && !after.deny[0].value.covers(&host)));
    }

    #[test]
    fn what_is_dialled_is_what_was_parsed(text in "[]a-fxX0-9.:%*\\[\0-]{0,16}") {
        if let Ok(parsed) = Destination::parse(&text, 443) {
            prop_assert_eq!(Destination::parse(&parsed.to_string(), 1), Ok(parsed));
        }
        if let Ok(pattern) = Pattern::parse(&text) {
            prop_assert_eq!(Pattern::parse(&pattern.to_string()), Ok(pattern));
        }
    }
}
