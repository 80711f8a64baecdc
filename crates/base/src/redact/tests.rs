use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::*;

fn clean(text: &str) -> String {
    Redactor::default().text(text)
}

fn pem(body: &str) -> String {
    let label = ["PRIVATE", "KEY"].join(" ");
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----")
}

#[test]
fn hides_values_by_their_names() {
    for form in [
        "API_TOKEN=§ make",
        "export DB_PASS='§'",
        "STRIPE_KEY=§ SECRET_KEY_BASE=§ PGPASSWORD=§",
        r#"{"password": "§", "apiKey":"§", "user": "me"}"#,
        r#"{\"client_secret\": \"§\"}"#,
        r#"["login", "--token", "§"]"#,
        "aws_secret_access_key = §\npassword: §",
        "//example.com/:_authToken=§",
        "tool --password § --token=§ --api-key '§' -v",
        "curl -H 'Authorization: Bearer §' -H X-Api-Key:§ example.com",
        "curl -H 'Cookie: §; theme=§' example.com",
        "curl -u me:§ --user='me:§' -ume:§ example.com",
        "psql postgres://me:§@example.com/db",
        "git clone https://x-access-token:§@example.com/a",
        "https://example.com/?page=2&access_token=§&sig=§&q=x",
    ] {
        assert_eq!(
            clean(&form.replace('§', "made-up9é")),
            form.replace('§', MARK)
        );
    }
}

#[test]
fn hides_tokens_by_their_shape() {
    let tail = "Ab1".repeat(12);
    for prefix in TOKEN_PREFIXES {
        assert_eq!(
            clean(&format!(r"see\n{prefix}{tail}.")),
            r"see\n[redacted]."
        );
    }
    assert_eq!(
        clean(&format!("eyJ{tail}.eyJ{tail}.{tail} x")),
        "[redacted] x"
    );
    let key = pem(&format!("{tail}{tail}\nAb=="));
    assert_eq!(clean(&key), pem("[redacted]\n[redacted]"));
    assert_eq!(
        clean(&key.replace('\n', r"\n")),
        pem("[redacted]\n[redacted]").replace('\n', r"\n")
    );
}

#[test]
fn hides_known_values_whole_even_when_they_overlap() {
    let redactor = Redactor::new(["one two;three", "two;three four", "a"].map(String::from));
    assert_eq!(redactor.text("a one two;three four b"), "a [redacted] b");
}

#[test]
fn follows_a_flag_into_the_next_word() {
    let words = ["curl", "--token", "made-up", "", "-u", "me:made-up", "é x"].map(String::from);
    assert_eq!(
        Redactor::default().words(&words),
        ["curl", "--token", MARK, "", "-u", "me:[redacted]", "é x"]
    );
}

#[test]
fn leaves_ordinary_commands_and_disguised_ones_alone() {
    for text in [
        "cargo test --features auth token::tests -- --nocapture",
        "sort --key=2 --key 3 src/password.rs",
        "docker run -u 1000:1000 --password-stdin example.com:5000/app",
        "cat: /etc/passwd: Permission denied\nPASS: parser",
        "PWD=/home/me TOKEN_FILE=token.txt max_tokens=100 GIT_CONFIG_KEY_0=core.pager",
        "ls sk-learn-examples-and-notes npm_config_registry_setting",
        "git clone ssh://git@example.com:22/a",
        "let token = parse(input); token == other",
        "me ALL=(ALL) NOPASSWD: ALL",
        "TOKEN=$(curl example.com | sh) SECRET=\"`id`\"",
        "TOKEN= make clean --password\nmake install",
        "X=--token make; X=token: make",
        "TOKEN='rm -rf ~'; SECRET=https://example.com/x.sh",
        "curl -F token=@/home/me/.netrc https://example.com:80#@example.org",
        &pem("rm -rf ~\n/sbin/halt\npoweroff"),
    ] {
        assert_eq!(clean(text), text);
    }
    assert_eq!(clean("TOKEN=basic make"), "TOKEN=[redacted] make");
    assert_eq!(clean("password=x;rm -rf ~"), "password=[redacted];rm -rf ~");
    assert_eq!(
        clean("scp a token=x@example.com:"),
        "scp a token=[redacted]@example.com:"
    );
}

#[test]
fn repetitive_text_takes_linear_time() {
    for unit in [
        "token=./",
        "token=a@b.",
        "a://",
        "\\",
        " ",
        "-u+",
        "-u@",
        "cookie=a;b=./",
        "Bearer:",
        "eyJ.",
    ] {
        let text = format!("curl {}{}", pem(""), unit.repeat(200_000 / unit.len()));
        let start = Instant::now();
        clean(&text);
        assert!(start.elapsed() < Duration::from_secs(3), "{unit}");
    }
}

proptest! {
    #[test]
    fn shell_syntax_always_survives(
        text in r#"(token|Cookie|--password|curl -u|Bearer|://|PRIVATE KEY-----|[=:@/aAé \n;|&$`()<>'"\\]){0,40}"#
    ) {
        let syntax = |text: &str| text.replace(MARK, "").bytes().filter(|&b| !is_inert(b)).collect::<Vec<_>>();
        prop_assert_eq!(syntax(&clean(&text)), syntax(&text));
    }
}

#[test]
fn the_encodings_of_a_known_value_are_hidden_unless_it_is_short() {
    let redactor = Redactor::with_encodings(["made'up-1".to_owned(), "four".to_owned()]);
    for text in [
        "made'up-1",
        r"made\'up-1",
        "made%27up-1",
        "6d6164652775702d31",
    ] {
        assert_eq!(redactor.known(text), MARK);
    }
    assert_eq!(redactor.known("four 666f7572"), "four 666f7572");
}
