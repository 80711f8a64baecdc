//! Tells whether a text contains a secret: as `key=value`, or as the password of a URL.

use ringfence_base::redact::{NameContext, is_secret_name};
use ringfence_base::secret_names::in_assignments::{KEYS, PARAMETERS, PLAIN_VALUES};
use ringfence_base::url::UserInfo;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// The value of a variable.
    Value,
    /// A script, in which `$` refers to something that is kept elsewhere.
    Script,
}

/// How much of a key and of a value is looked at, which keeps the time linear.
const MAX_LENGTH: usize = 128;

/// Every launch scans each variable, so the cheap tests come first.
pub(crate) fn holds_secret(text: &str, syntax: Syntax) -> bool {
    // A connection string may itself be a parameter of a URL.
    let decoded;
    let text = if text.contains('%') {
        decoded = text
            .replace("%3D", "=")
            .replace("%3d", "=")
            .replace("%3B", ";")
            .replace("%3b", ";");
        &decoded
    } else {
        text
    };
    let bytes = text.as_bytes();
    let has_login = text.contains('@');
    let before = |at: usize| &text[text.ceil_char_boundary(at.saturating_sub(MAX_LENGTH))..at];
    let after = |at: usize| &text[at + 1..text.floor_char_boundary(at + 1 + MAX_LENGTH)];
    // Where the last byte is that cannot be a part of a key.
    let mut start = 0;
    for (at, &byte) in bytes.iter().enumerate() {
        let is_secret = match byte {
            // `LS_COLORS` has hundreds of such patterns as `*.token`.
            b'=' if bytes[start] == b'*' => false,
            b'=' => {
                ends_in_secret_key(before(at), NameContext::Code)
                    && is_secret_value(after(at), syntax)
            }
            b':' => {
                // JSON's `"key": value`, or `Key: value` as in a header or in YAML.
                let is_json = at > 0 && bytes[at - 1] == b'"';
                let is_pair =
                    is_json || (bytes.get(at + 1) == Some(&b' ') && !is_sentence(after(at)));
                let context = if is_json {
                    NameContext::Code
                } else {
                    NameContext::Prose
                };
                (is_pair
                    && ends_in_secret_key(before(at), context)
                    && is_secret_value(after(at), syntax))
                    || (has_login && has_password(before(at), &text[at + 1..], syntax))
            }
            b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' | b'.' => continue,
            _ => false,
        };
        if is_secret {
            return true;
        }
        start = at;
    }
    false
}

/// Whether the text after a colon goes on as a commit's subject does, and not as a header's value.
fn is_sentence(text: &str) -> bool {
    let line = text
        .split(['\n', ';', ',', '"', '\'', '#'])
        .next()
        .unwrap_or(text);
    let mut words = line
        .split_whitespace()
        .take_while(|word| !word.starts_with('-'));
    let is_scheme = |word: &str| {
        ["basic", "bearer", "token"]
            .iter()
            .any(|known| known.eq_ignore_ascii_case(word))
    };
    let is_word =
        |word: &str| word.bytes().all(|byte| byte.is_ascii_alphabetic()) && !is_scheme(word);
    words.next().is_some_and(is_word) && words.next().is_some()
}

/// Whether a login with a password surrounds the colon between `before` and `rest`.
fn has_password(before: &str, rest: &str, syntax: Syntax) -> bool {
    match password_around_colon(before, rest) {
        Some(password) => syntax == Syntax::Value || !password.starts_with('$'),
        None => false,
    }
}

fn password_around_colon<'a>(before: &str, rest: &'a str) -> Option<&'a str> {
    // `scheme://user:password@host`
    if let Some(url) = rest.strip_prefix("//") {
        let user_info = UserInfo::at(url.as_bytes(), 0, |byte| matches!(byte, b' ' | b'\n'))?;
        return url.get(user_info.password?);
    }
    let (login, address) = rest[..rest.floor_char_boundary(MAX_LENGTH)].split_once('@')?;
    // `jdbc:oracle:thin:user/password@host`
    if before.ends_with("jdbc:oracle:thin") || before.ends_with("jdbc:oracle:oci") {
        let (_, password) = login.split_once('/')?;
        return Some(password);
    }
    // `user:password@tcp(host)`, as Go's MySQL driver takes it.
    if address.starts_with("tcp(") || address.starts_with("unix(") {
        return Some(login);
    }
    None
}

fn ends_in_secret_key(text: &str, context: NameContext) -> bool {
    let text = text.trim_end_matches([' ', '\t', '"', '\'', '\\']);
    let lead = text
        .trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || "_-.".contains(letter));
    let key = &text[lead.len()..];
    // Make names its pipe in `--jobserver-auth`.
    if key.len() < 3 || key == "--jobserver-auth" {
        return false;
    }
    // A connection string's key may have a space in it, as `API Key` does.
    let is_parameter = lead.ends_with(['?', '&', ';']) || (lead.ends_with(' ') && key == "Key");
    is_secret_name(key.strip_prefix("-D").unwrap_or(key), context)
        || KEYS.contains(key)
        || (is_parameter && PARAMETERS.contains(key))
}

fn is_secret_value(text: &str, syntax: Syntax) -> bool {
    // The value is empty, and the next option follows.
    if text.starts_with(" -") {
        return false;
    }
    let text = text.trim_start_matches([' ', '\t', '\\']);
    let value = match text.strip_prefix(['"', '\'']) {
        Some(quoted) => quoted.split(['"', '\'']).next(),
        None => text.split([';', '&', ',', '\n', '\r']).next(),
    };
    let value = value.unwrap_or_default().trim();
    let first = value
        .split(" -")
        .next()
        .unwrap_or(value)
        .trim_end_matches('}');
    let is_reference = match syntax {
        Syntax::Value => first.starts_with("${") || first.starts_with("$("),
        Syntax::Script => first.contains(['$', '`']),
    };
    let top = first
        .strip_prefix('/')
        .and_then(|path| path.split_once('/'));
    let is_path = first.starts_with("~/")
        || first.starts_with("./")
        || top.is_some_and(|(top, _)| top.bytes().all(|byte| byte.is_ascii_lowercase()));
    let is_plain = PLAIN_VALUES.contains(first);
    !(first.is_empty() || is_reference || is_path || is_plain)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn finds_a_secret_in_each_form() {
        for text in [
            "Server=db;User Id=me;Password=hunter2;",
            "Driver={ODBC Driver 18};UID=me;PWD={hun;ter2}",
            "Server=db; Password = '$ecret'",
            "host=db user=me password=@hunter2 sslmode=require",
            "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=/Zm9v+/YmFy==",
            "Endpoint=sb://example.com/;SharedAccessKeyName=a;SharedAccessKey=Zm9v",
            "InstrumentationKey=0000-1111;IngestionEndpoint=https://example.com/",
            "Url=https://example.com;API Key=hunter2",
            "redis.example.com:6380,password=hunter2,ssl=True",
            "jdbc:postgresql://example.com/db?user=me&password=hunter2",
            "jdbc:oracle:thin:me/hunter2@example.com:1521/db",
            "me:hunter2@tcp(example.com:3306)/db",
            "mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3Dhunter2",
            "https://example.com/a?sv=1&sig=Zm9v",
            "https://example.com/a?access_token=hunter2",
            "https://example.com/a?key=hunter2",
            "-Xmx1g -Dhttps.proxyPassword=hunter2 -Da=b",
            "-Dpwd=hunter2",
            "--api-key=hunter2",
            "-j4 -- DB_PASSWORD=hunter2",
            "api-key=hunter2,team=a",
            "Authorization=Basic Zm9v",
            "Authorization: Bearer Zm9v",
            "user: me\npassword: hunter\nhost: db",
            "access-tokens = example.com=hunter2",
            r#"{"auths":{"example.com":{"auth":"Zm9v"}}}"#,
        ] {
            assert!(holds_secret(text, Syntax::Value), "{text}");
        }
    }

    #[test]
    fn passes_over_settings() {
        for text in [
            "rs=0:di=01;34:*.key=01;35:*.pat=00;32:*passwd=38;5;1:*.token=1;31:",
            " -j8 --jobserver-auth=3,4",
            "-j --jobserver-fds=3,4 --jobserver-auth=fifo:/tmp/GMfifo1",
            "app::auth=debug,token=info",
            "-Djavax.net.ssl.trustStore=/etc/a -Djavax.net.ssl.trustStorePassword=changeit -Xmx1g",
            "-Dpassword= -Xmx1g",
            "Server=db;Integrated Security=true;Password=;Persist Security Info=False",
            "host=db passfile=/run/a sslkey=/etc/ssl/a.key",
            "--token=/run/secrets/a --password-file=a --sort-key=name",
            "mongodb://example.com/db?authSource=admin&authMechanism=GSSAPI",
            "unix:path=/run/user/1000/bus,guid=0123456789abcdef",
            "--bind=ctrl-k:up --expect=enter",
            "/usr/bin:/opt/token:/opt/secret",
            "token: renew it before it expires",
            "-Rpass=inline -C passes=a",
        ] {
            assert!(!holds_secret(text, Syntax::Value), "{text}");
        }
    }

    #[test]
    fn a_script_may_fetch_a_secret_but_not_hold_one() {
        for (text, expected) in [
            ("alias l=ls\r\nexport GITHUB_TOKEN=hunter2\r\n", true),
            ("export A_KEY='hunter2'", true),
            (
                "export GITHUB_TOKEN=\"$(gh auth token)\"\nOLD_PWD=$PWD",
                false,
            ),
            ("export A_TOKEN=\nalias l=ls", false),
            ("url=https://me:$TOKEN@example.com", false),
        ] {
            assert_eq!(holds_secret(text, Syntax::Script), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nothing_around_a_password_hides_it(before in "[a=:;é€@/\"' ]{0,200}", after in "[a=:;é€@/\"' ]{0,200}") {
            let text = format!("{before};Password=hunter2;{after}");
            prop_assert!(holds_secret(&text, Syntax::Value));
        }
    }
}
