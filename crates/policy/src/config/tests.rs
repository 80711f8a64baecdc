use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use ringfence_base::Error;
use ringfence_base::text::is_unsafe;
use serde_json::Value;

use super::document::parse;
use super::*;
use crate::rules::Access;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| layer::file_schema().into_json());

/// JSON pointers into the schema.
const PROFILE: &str = "/properties/permissions/additionalProperties";
const NETWORK_PROXY: &str = "/properties/features/properties/network_proxy/anyOf/1";

fn read(toml: impl AsRef<[u8]>) -> Result<Layer, Error> {
    parse(Path::new("config.toml"), toml.as_ref(), Layer::read)
}

#[track_caller]
fn assert_refused(toml: &str, expected: &str) {
    let message = read(toml).expect_err(toml).to_string();
    assert!(
        message.contains(expected),
        "expected {expected:?} in:\n{message}"
    );
}

fn properties(node: &Value) -> impl Iterator<Item = (&String, &Value)> {
    node["properties"].as_object().into_iter().flatten()
}

/// Every place that the schema describes, as a dotted key, once for each form that it may take.
fn places() -> Vec<(String, &'static Value)> {
    let mut pending: Vec<_> = properties(&SCHEMA)
        .map(|(key, node)| (key.clone(), node))
        .collect();
    let mut places = Vec::new();
    while let Some((key, node)) = pending.pop() {
        if let Some(forms) = node["anyOf"].as_array() {
            pending.extend(forms.iter().map(|form| (key.clone(), form)));
            continue;
        }
        let named = properties(node).map(|(name, child)| (name.as_str(), child));
        let paths = node["patternProperties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(_, child)| ("/a", child));
        let free =
            Some(("a", &node["additionalProperties"])).filter(|(_, child)| child.is_object());
        pending.extend(
            named
                .chain(paths)
                .chain(free)
                .map(|(name, child)| (format!("{key}.'{name}'"), child)),
        );
        places.push((key, node));
    }
    places
}

fn valid_values(node: &Value) -> Vec<String> {
    if let Some(values) = node["enum"].as_array() {
        return values.iter().map(Value::to_string).collect();
    }
    if let Some(examples) = node["examples"].as_array() {
        return examples.iter().map(Value::to_string).collect();
    }
    let value = match node["type"].as_str() {
        Some("string") => "'/a'",
        Some("array") => "['/a']",
        Some("integer") => "1",
        Some("object") => "{}",
        _ => "true",
    };
    vec![value.to_owned()]
}

#[test]
fn the_schema_has_the_parsers_keys() {
    for (table, keys) in [
        ("", keys::names(layer::KEYS)),
        (
            "/properties/sandbox_workspace_write",
            keys::names(layer::WORKSPACE_WRITE_KEYS),
        ),
        (
            "/properties/shell_environment_policy",
            keys::names(environment::KEYS),
        ),
        (
            "/properties/approval_policy/anyOf/1/properties/granular",
            keys::names(approvals::GRANULAR_KEYS),
        ),
        (
            "/properties/auto_review",
            keys::names(approvals::AUTO_REVIEW_KEYS),
        ),
        ("/properties/run", keys::names(run::ASSIGNMENT_KEYS)),
        ("/properties/harness", run::harness_table_names()),
        (
            "/properties/harness/properties/codex",
            keys::names(run::EXTRAS_KEYS),
        ),
        (
            &format!("{NETWORK_PROXY}/properties/credentials/additionalProperties"),
            keys::names(credential::KEYS),
        ),
        (PROFILE, keys::names(profile::KEYS)),
        (
            &format!("{PROFILE}/properties/filesystem"),
            [Anchor::spellings(), vec![profile::DEPTH_KEY]].concat(),
        ),
        (
            &format!("{PROFILE}/properties/network"),
            keys::names(network::KEYS),
        ),
        (
            NETWORK_PROXY,
            [keys::names(network::KEYS), layer::CODEX_PROXY_KEYS.to_vec()].concat(),
        ),
    ] {
        let listed = properties(SCHEMA.pointer(table).unwrap()).map(|(key, _)| key.as_str());
        assert_eq!(
            BTreeSet::from_iter(listed),
            BTreeSet::from_iter(keys),
            "{table}"
        );
    }
}

#[test]
fn the_schema_has_the_parsers_choices() {
    for (setting, words) in [
        ("/properties/sandbox_mode", Mode::spellings()),
        ("/properties/git_access", GitAccess::spellings()),
        (
            "/properties/shell_environment_policy/properties/inherit",
            Inherit::spellings(),
        ),
        (
            &format!("{PROFILE}/properties/filesystem/properties/:root/anyOf/0"),
            Access::spellings(),
        ),
    ] {
        assert_eq!(
            SCHEMA.pointer(setting).unwrap()["enum"],
            Value::from(words),
            "{setting}"
        );
    }
}

#[test]
fn the_schema_describes_every_key() {
    let tables = places().into_iter().map(|(_, node)| node).chain([&*SCHEMA]);
    for (key, node) in tables.flat_map(properties) {
        assert!(node["description"].is_string(), "{key}");
    }
}

#[test]
fn the_parser_accepts_every_value_that_the_schema_offers() {
    for (key, node) in places() {
        for value in valid_values(node) {
            // A credential cannot do without its host.
            let (value, host) = match key.split_once("'credentials'.'a'") {
                Some((_, "")) => ("{ host = 'example.com' }".to_owned(), String::new()),
                Some((table, rest)) if rest != ".'host'" => {
                    (value, format!("{table}credentials.a.host = 'example.com'"))
                }
                _ => (value, String::new()),
            };
            read(format!("{key} = {value}\n{host}")).unwrap_or_else(|error| panic!("{error}"));
        }
    }
}

#[test]
fn the_parser_refuses_types_and_words_that_the_schema_rules_out() {
    for (key, node) in places()
        .into_iter()
        .filter(|(_, node)| node["type"].is_string())
    {
        assert_refused(&format!("{key} = 1.5"), "but its type is float");
        if node["enum"][0].is_string() {
            assert_refused(&format!("{key} = 'unheard-of'"), "is not a valid value");
        }
    }
}

#[test]
fn the_schema_and_the_parser_close_the_same_tables() {
    let tables = places()
        .into_iter()
        .filter(|(_, node)| node["properties"].is_object());
    for (prefix, node) in tables
        .map(|(key, node)| (key + ".", node))
        .chain([(String::new(), &*SCHEMA)])
    {
        let accepted = read(format!("{prefix}unheard_of = 'read'")).is_ok();
        assert_eq!(node["additionalProperties"], accepted, "{prefix}");
    }
}

#[test]
fn a_file_may_hold_one_mebibyte_and_no_more() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for presence in [Presence::Optional, Presence::Required] {
        fs::write(&file, "#".repeat(1 << 20)).unwrap();
        load(file.path(), presence, Layer::read).unwrap();
        fs::write(&file, "#".repeat((1 << 20) + 1)).unwrap();
        let error = load(file.path(), presence, Layer::read).unwrap_err();
        assert!(
            error
                .message()
                .ends_with("larger than the limit of 1048576 bytes"),
            "{error}"
        );
    }
}

#[test]
fn a_default_file_may_be_absent_but_not_a_dangling_link() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("config.toml");
    assert!(load(&file, Presence::Optional, Layer::read).is_ok());
    std::os::unix::fs::symlink("moved.toml", &file).unwrap();
    assert!(load(&file, Presence::Optional, Layer::read).is_err());
}

#[test]
fn a_file_that_is_not_utf8_text_is_refused() {
    for bytes in [&b"model = '\xe9'"[..], b"a\0 \0=\0 \x001\0"] {
        assert_eq!(
            read(bytes).unwrap_err().message(),
            "config.toml is not UTF-8 text"
        );
    }
}

#[test]
fn a_text_of_several_lines_is_the_same_with_either_line_ending() {
    let policy = |toml: &str| {
        read(toml)
            .unwrap()
            .approvals
            .auto_review
            .unwrap()
            .value
            .policy
            .unwrap()
    };
    let typed = "[auto_review]\npolicy = '''\na\nb'''\n";
    assert_eq!(
        [policy(typed), policy(&typed.replace('\n', "\r\n"))],
        ["a\nb"; 2]
    );
    assert_eq!(policy(r#"auto_review.policy = "a\r\nb""#), "a\r\nb");
}

#[test]
fn an_error_names_file_line_and_cause() {
    for (toml, place, cause) in [
        (
            "\n\ndeny_snapshot = 'yes'",
            "3:17",
            "must be true or false, but its type is string",
        ),
        ("\u{feff}# é\r\ngit_access = 1", "2:14", "must be a string"),
        (
            "git_access = 'read'\ngit_access = 'read'",
            "2:1",
            "duplicate key",
        ),
        (
            "git_access\u{a0}= 'read'",
            "1:11",
            "invisible character U+00A0",
        ),
        (
            "\ngit_access =\u{200b}'read'",
            "2:13",
            "invisible character U+200B",
        ),
        ("ringfence_version = 2", "1:21", "format version 2"),
        (
            "default_permissions = \"a\\u0000\"",
            "1:23",
            "NUL character",
        ),
        (
            "[sandbox_workspace_write]\nwritable_roots = [\n'/a',\n'b']",
            "4:1",
            "`b` is not an absolute path",
        ),
        (
            "[permissions.':mine']",
            "1:14",
            "reserved for the built-in profiles",
        ),
        (
            "[shell_environment_policy]\nexclude = []\nfilters = {}",
            "3:1",
            "cannot be mixed",
        ),
        (
            "[shell_environment_policy.set]\n'A=B' = 'c'",
            "2:1",
            "cannot name a variable",
        ),
    ] {
        assert_refused(toml, &format!("config.toml:{place}\n"));
        assert_refused(toml, cause);
    }
}

#[test]
fn a_file_rule_that_could_be_misread_is_refused() {
    for (rule, cause) in [
        ("'src' = 'deny'", "is not an absolute path"),
        ("'~other/a' = 'deny'", "is not an absolute path"),
        ("'/a/../b' = 'deny'", "contains `..`"),
        ("'/a ' = 'deny'", "ends in white space"),
        ("'/a/*.md' = 'write'", "globs can only deny"),
        (
            "':workspace_roots'.'../a' = 'write'",
            "does not stay beneath",
        ),
        ("':workspace_roots'.'/a' = 'write'", "does not stay beneath"),
        (
            "':workspace_roots'.prod.env = 'deny'",
            "put a path that contains a dot in quotes",
        ),
        ("':minimal'.bin = 'read'", "has no subpaths"),
        ("glob_scan_max_depth = 0", "must be at least 1"),
    ] {
        assert_refused(&format!("[permissions.p.filesystem]\n{rule}"), cause);
    }
}

#[test]
fn the_first_mistake_in_the_file_is_the_one_reported() {
    assert_refused("sandbox_mode = 1\ndeny_snapshot = 1", "config.toml:1:");
}

#[test]
fn every_top_level_key_is_suggested_for_its_near_misses() {
    for key in keys::names(layer::KEYS) {
        for slip in [
            key[1..].to_owned(),
            format!("{key}s"),
            key.to_uppercase().replace('_', "-"),
        ] {
            assert_refused(&format!("{slip} = 1"), &format!("did you mean `{key}`?"));
        }
    }
}

#[test]
fn a_near_miss_in_a_table_gets_a_suggestion() {
    for (key, meant) in [
        ("features.network_proxi", "network_proxy"),
        ("features.network_proxy.domain", "domains"),
        ("permissions.p.extend", "extends"),
        ("permissions.p.network.enable", "enabled"),
        (
            "permissions.p.filesystem.glob_scan_maxdepth",
            "glob_scan_max_depth",
        ),
        ("shell_environment_policy.excludes", "exclude"),
    ] {
        assert_refused(&format!("{key} = 1"), &format!("did you mean `{meant}`?"));
    }
}

#[test]
fn a_security_setting_in_the_wrong_place_is_refused() {
    assert_refused(
        "writable_roots = []",
        "move it into `[sandbox_workspace_write]`",
    );
    assert_refused("[network]", "use `[permissions.NAME.network]`");
    assert_refused("sandbox_network_off = true", "unknown key");
    assert_refused(
        "[features]\nsandbox_mode = 'read-only'",
        "no effect inside a table",
    );
    assert_refused(
        "[mcp_servers.a]\ndefault_permissions = 'p'",
        "no effect inside a table",
    );
    assert_refused(
        "[[hooks.Stop]]\nsandbox_mode = 'read-only'",
        "no effect inside a table",
    );
}

#[test]
fn requirements_refuse_what_they_cannot_meet() {
    for (toml, cause) in [
        (
            "allowed_sandbox_modes = ['workspace-write']",
            "must contain `read-only`",
        ),
        ("allowed_approval_policies = []", "is empty"),
        (
            "rules.prefix_rules = [{ pattern = [{ token = 'a' }], decision = 'allow' }]",
            "not a valid value",
        ),
        (
            "experimental_network.review_domains = []",
            "unknown key `review_domains`",
        ),
        (
            "permissions.filesystem.deny_write = []",
            "unknown key `deny_write`",
        ),
        (
            "permissions.filesystem.deny_read = ['a']",
            "is not an absolute path",
        ),
    ] {
        let error = parse(
            Path::new("requirements.toml"),
            toml.as_bytes(),
            Requirements::read,
        )
        .unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}

const VALID: &str = r#"default_permissions = "p" # é
approval_policy = { granular = { rules = true } }
features.network_proxy.domains = { "example.com" = "allow" }
sandbox_workspace_write.writable_roots = ["/a", "~/b"]
shell_environment_policy.set = { A = "b" }
[permissions.p]
extends = ":workspace"
[permissions.p.filesystem]
glob_scan_max_depth = 0x10
":workspace_roots" = { "." = "write", "é/**/*.{env,pem}" = "deny" }
"#;
const FRAGMENTS: &[&str] = &[
    "",
    "\n",
    "\r",
    "\t",
    "\"",
    "'''",
    "[",
    "]",
    "{",
    "}",
    "=",
    ".",
    ",",
    "#",
    "\\",
    "\\u001b",
    "\\u0000",
    "*",
    "/..",
    "-",
    "99999999999999999999",
    "é",
    "界",
    "\u{301}",
    "\u{1b}",
    "\u{9b}",
    "\u{202e}",
    "\u{feff}",
];

#[test]
fn the_config_that_is_mutated_starts_out_valid() {
    assert_eq!(read(VALID).unwrap().profiles[0].scan_depth, Some(16));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 3000, ..Default::default() })]

    #[test]
    fn a_mutated_config_is_read_or_refused_in_printable_words(
        edits in prop::collection::vec((any::<Index>(), 0..6_usize, select(FRAGMENTS), 1..200_usize, 0..8), 1..4),
    ) {
        let mut bytes = VALID.as_bytes().to_vec();
        for (at, removed, fragment, copies, dice) in edits {
            let at = at.index(bytes.len());
            let added = fragment.repeat(if dice == 0 { copies } else { 1 });
            bytes.splice(at..bytes.len().min(at + removed), added.bytes());
        }
        if let Err(error) = read(&bytes) {
            let message = error.to_string();
            prop_assert!(message.contains("config.toml"), "{message}");
            prop_assert!(!message.contains(|c| c != '\n' && is_unsafe(c)), "{message:?}");
        }
    }
}
