//! The fuzz targets. Each takes any bytes, and panics if one of its properties fails. See docs/dev/testing.md.
#![forbid(unsafe_code)]

mod config;
mod git;
mod messages;
mod models;
mod patterns;
mod proxy;
mod resolver;
mod rules;
mod secrets;
mod stretch;
mod text;

use std::path::Path;

/// Tests one input, and panics if a property fails.
pub type Check = Box<dyn Fn(&[u8])>;
/// Prepares a target's check. It gets an empty directory of its own.
type SetUp = fn(&Path) -> Check;

const TARGETS: &[(&str, SetUp)] = &[
    ("answer", |_| Box::new(models::answer)),
    ("channel", messages::channel),
    ("claude-script", |_| Box::new(messages::claude_script)),
    ("config", config::user),
    ("dns", proxy::dns),
    ("escape", |_| Box::new(text::escape)),
    ("frames", |_| Box::new(messages::frames)),
    ("git-config", |_| Box::new(git::config)),
    ("git-files", |_| Box::new(git::files)),
    ("glob", |_| Box::new(patterns::glob)),
    ("host", |_| Box::new(patterns::host)),
    ("http", proxy::http),
    ("patch", |_| Box::new(models::patch)),
    ("preamble", proxy::preamble),
    ("project", config::project),
    ("redact", |_| Box::new(secrets::redact)),
    ("request-path", |_| Box::new(patterns::request_path)),
    ("resolver", resolver::resolver),
    ("rules", |_| Box::new(rules::file)),
    ("scan", |_| Box::new(secrets::scan)),
    ("scrub", |_| Box::new(secrets::scrub)),
    ("shell", rules::shell),
    ("socks", proxy::socks),
    ("task", |_| Box::new(config::task)),
    ("tls-hello", proxy::tls_hello),
    ("verdict", |_| Box::new(models::verdict)),
];

/// These start a program for each input, so they replay a corpus and do not search.
const PEERS: &[(&str, SetUp)] = &[
    ("git-config", git::against_git),
    ("shell", rules::against_bash),
];

/// The check that scripts/fuzz asks for.
pub fn chosen() -> Check {
    let variable = |name| std::env::var(name).expect("start the fuzzer with scripts/fuzz");
    let [target, stage, dir] = ["FUZZ_TARGET", "FUZZ_STAGE", "FUZZ_DIR"].map(variable);
    let table = if stage == "peer" { PEERS } else { TARGETS };
    let (_, set_up) = table
        .iter()
        .find(|(name, _)| *name == target)
        .expect("no such target");
    let check = set_up(dir.as_ref());
    if stage == "stretch" {
        stretch::timed(check)
    } else {
        check
    }
}

/// Cuts `input` at its first separators. What is missing is empty.
fn fields<const N: usize>(input: &[u8], separator: u8) -> [&[u8]; N] {
    let mut fields = input.splitn(N, |&byte| byte == separator);
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

fn lines<const N: usize>(input: &[u8]) -> [String; N] {
    fields(input, b'\n').map(|line| String::from_utf8_lossy(line).into_owned())
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDS: &str = "seeds";

    /// Decodes a line of a seed file as `printf %b` does, which is how scripts/fuzz reads it.
    fn decoded(line: &str) -> Vec<u8> {
        let parts = line
            .split(r"\\")
            .map(|part| part.replace(r"\n", r"\x0a").replace(r"\r", r"\x0d"));
        let line = parts.collect::<Vec<_>>().join(r"\\");
        ringfence_base::text::unescaped(&line)
            .expect(&line)
            .into_encoded_bytes()
    }

    #[test]
    fn every_seed_passes_its_target() {
        assert_eq!(std::fs::read_dir(SEEDS).unwrap().count(), TARGETS.len());
        for (name, set_up) in TARGETS.iter().chain(PEERS) {
            // Not in `/tmp`, which a policy treats as the command's own.
            let dir = tempfile::tempdir_in("/var/tmp").unwrap();
            let check = set_up(&dir.path().canonicalize().unwrap());
            for line in std::fs::read_to_string(format!("{SEEDS}/{name}"))
                .unwrap()
                .lines()
            {
                println!("{name}: {line}");
                check(&decoded(line));
            }
        }
    }
}
