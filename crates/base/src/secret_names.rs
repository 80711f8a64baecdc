//! The words by which a key or a variable is taken to hold a secret.
//!
//! Four callers guess at secrets, and a wrong guess costs each something else. So each has a module
//! here, whose lists are the shared words and what that caller adds to them.

/// These mark a secret even as a part of a longer word.
const STEMS: &[&str] = &["password", "passwd", "passphrase", "secret", "token"];
/// These mark a secret only as a whole word: `PATH`, `bypass` and `GIT_AUTHOR_NAME` are no secrets.
const WHOLE_WORDS: &[&str] = &["pass", "pwd", "pat", "auth", "jwt"];
/// These mark a secret only in a URL's query or a connection string.
const PARAMETERS: &[&str] = &[
    "key",
    "sig",
    "signature",
    "x-amz-signature",
    "x-goog-signature",
];
/// A name that ends in one of these, as `TOKEN_FILE` does, describes a secret but does not hold it.
const DESCRIPTIVE_ENDINGS: &[&str] = &[
    "command", "dir", "file", "helper", "name", "path", "type", "user",
];
/// These values are no secrets, whatever their key.
const SWITCH_VALUES: &[&str] = &[
    "0", "1", "true", "false", "yes", "no", "on", "off", "null", "none",
];

/// One caller's list, in lower case.
pub struct Words {
    shared: &'static [&'static str],
    added: &'static [&'static str],
}

impl Words {
    const fn new(shared: &'static [&'static str], added: &'static [&'static str]) -> Self {
        Self { shared, added }
    }

    pub fn any(&self, mut test: impl FnMut(&str) -> bool) -> bool {
        self.shared.iter().any(|word| test(word)) || self.added.iter().any(|word| test(word))
    }

    /// Ignores ASCII case.
    pub fn contains(&self, word: impl AsRef<[u8]>) -> bool {
        self.any(|known| known.as_bytes().eq_ignore_ascii_case(word.as_ref()))
    }
}

/// For redacting commands and logs. A wrong guess hides text from a reviewer, so these match the
/// least: a stem counts only at the end of a name, and `key` only for some kinds of key.
pub mod in_text {
    use super::Words;

    pub const ENDINGS: Words = Words::new(
        super::STEMS,
        &["credential", "credentials", "authorization", "cookie"],
    );
    pub const WHOLE_WORDS: Words = Words::new(super::WHOLE_WORDS, &[]);
    /// Most keys are not secret (`sort --key`), but these kinds are.
    pub const KEY_KINDS: Words = Words::new(
        &[],
        &[
            "api",
            "access",
            "account",
            "auth",
            "encryption",
            "license",
            "master",
            "private",
            "secret",
            "signing",
        ],
    );
    pub const PARAMETERS: Words = Words::new(super::PARAMETERS, &[]);
    pub const DESCRIPTIVE_ENDINGS: Words = Words::new(
        super::DESCRIPTIVE_ENDINGS,
        &["cmd", "host", "id", "sock", "url"],
    );
    /// The names of programs stay visible, so that a command cannot be disguised as a secret.
    pub const PLAIN_VALUES: Words = Words::new(
        super::SWITCH_VALUES,
        &[
            "bash", "cat", "chmod", "cp", "curl", "dd", "eval", "exec", "find", "git", "kill",
            "mv", "nc", "node", "perl", "python", "python3", "reboot", "rm", "rsync", "scp", "sh",
            "shred", "ssh", "sudo", "tar", "wget",
        ],
    );
}

/// For the names of environment variables, which are dropped if they look secret. `--env` undoes a
/// wrong guess, so a stem counts anywhere in a name, and so does `key`, as it does in Codex.
pub mod in_variable_names {
    use super::Words;

    pub const STEMS: Words = Words::new(super::STEMS, &["key", "credential"]);
    pub const WHOLE_WORDS: Words = Words::new(super::WHOLE_WORDS, &["cookie"]);
}

/// For `key=value` inside a variable's value or a shell's start-up file. The names are those of
/// [`in_text`], and these.
pub mod in_assignments {
    use super::Words;

    pub const KEYS: Words = Words::new(
        &[],
        &[
            "access-tokens",
            "instrumentationkey",
            "sharedaccesssignature",
            "subscription-key",
            "x-honeycomb-team",
        ],
    );
    pub const PARAMETERS: Words = Words::new(super::PARAMETERS, &["code"]);
    /// It adds log levels, ways to sign in, and the password of Java's public trust store.
    pub const PLAIN_VALUES: Words = Words::new(
        super::SWITCH_VALUES,
        &[
            "trace",
            "debug",
            "info",
            "warn",
            "error",
            "basic",
            "digest",
            "gssapi",
            "kerberos",
            "negotiate",
            "ntlm",
            "changeit",
        ],
    );
}

/// For package tools' settings files, which commands read with the secrets taken out. These files
/// often hold secrets, so these match the most.
pub mod in_settings {
    use super::Words;

    /// These count in a key and in a comment.
    pub const STEMS: Words = Words::new(super::STEMS, &["apikey", "bearer"]);
    /// These count only in a key.
    pub const KEY_STEMS: Words = Words::new(
        &[],
        &["credential", "authorization", "cookie", "extraheader"],
    );
    pub const ENDINGS: Words = Words::new(&[], &["pass", "pwd", "key", "auth"]);
    pub const WHOLE_WORDS: Words =
        Words::new(super::WHOLE_WORDS, &["creds", "key", "otp", "pin", "pw"]);
    /// Every value beneath one of these tables is a secret.
    pub const TABLES: Words = Words::new(&[], &["_auth", "apikeys", "pypi-token"]);
    /// Under a key with one of these, the whole of a URL is a secret.
    pub const URL_STEMS: Words = Words::new(&[], &["webhook", "dsn"]);
    pub const DESCRIPTIVE_ENDINGS: Words = Words::new(
        super::DESCRIPTIVE_ENDINGS,
        &[
            "alias",
            "askpass",
            "bypass",
            "keyid",
            "method",
            "mode",
            "modes",
            "provider",
            "providers",
            "store",
            "types",
        ],
    );
    /// Under a key that ends in one of these, a random value is public.
    pub const IDENTIFIER_ENDINGS: Words = Words::new(
        &[],
        &["checksum", "fingerprint", "hash", "id", "rev", "version"],
    );
    pub const PLAIN_VALUES: Words =
        Words::new(super::SWITCH_VALUES, &["", "~", "auto", "always", "never"]);
}
