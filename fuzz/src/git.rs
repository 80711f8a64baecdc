//! The files of a git directory that the gate vets.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;

use ringfence_policy::git::{
    Edits, RepositoryFacts, Setting, parse_config, pointer_target, vet_config, vet_instructions,
};

use crate::Check;
use crate::text::assert_one_line;

const HOST: &[u8] = b"[core]\npager = less\n[remote \"origin\"]\nurl = https://example.test/a\n";
/// Some of the settings that name a program or a file, or that change what a push or `git status` does.
const DANGEROUS: &str = "askpass command editor fsmonitor helper hookspath mirror partialclonefilter path promisor proxy push \
    sshcommand uploadpack worktree";

fn serialize(setting: &Setting) -> Vec<u8> {
    let quote = |bytes: &[u8]| {
        let inner = bytes.iter().flat_map(|&byte| match byte {
            b'"' | b'\\' => vec![b'\\', byte],
            b'\n' => b"\\n".to_vec(),
            _ => vec![byte],
        });
        [b' ', b'"']
            .into_iter()
            .chain(inner)
            .chain([b'"'])
            .collect::<Vec<_>>()
    };
    let subsection = setting.subsection.as_deref().map(quote).unwrap_or_default();
    let value = setting
        .value
        .as_ref()
        .map(|value| [&b"="[..], &quote(value)].concat())
        .unwrap_or_default();
    [
        b"[",
        setting.section.as_bytes(),
        &subsection,
        b"]",
        setting.name.as_bytes(),
        &value,
        b"\n",
    ]
    .concat()
}

fn vet(current: &[u8], proposed: &[u8]) -> Result<Vec<u8>, String> {
    let facts = RepositoryFacts {
        is_new: false,
        is_per_worktree: false,
        other_settings: &[],
        submodules: &[],
        has_legacy_remote: &|_| false,
        has_branch: &|_| true,
        is_work_tree: &|_| false,
    };
    vet_config(&facts, &mut Edits::default(), current, proposed)
}

pub fn config(input: &[u8]) {
    let Some(settings) = parse_config(input) else {
        return;
    };
    // A long header is repeated for each setting, so this much is enough.
    let some = &settings[..settings.len().min(64)];
    assert_eq!(
        parse_config(&some.iter().flat_map(serialize).collect::<Vec<_>>()).as_deref(),
        Some(some)
    );
    assert_eq!(vet(input, input).as_deref(), Ok(input));

    let stored = match vet(HOST, &[HOST, input].concat()) {
        Ok(stored) => parse_config(&stored).unwrap(),
        Err(why) => return assert_one_line(&why),
    };
    let skipped: HashSet<_> = stored
        .iter()
        .filter(|one| one.is("remote", "skipfetchall"))
        .map(|one| &one.subsection)
        .collect();
    for setting in &stored[parse_config(HOST).unwrap().len()..] {
        let value = setting.value.as_deref().unwrap_or_default();
        let is_origin = setting.subsection.as_deref() == Some(b"origin");
        assert!(
            setting.section != "alias" && !DANGEROUS.split(' ').any(|name| name == setting.name)
        );
        assert!(setting.section != "remote" || is_origin || skipped.contains(&setting.subsection));
        match (setting.section.as_str(), setting.name.as_str()) {
            ("remote", "url" | "pushurl") => assert!(!is_origin && !value.starts_with(b"ext::")),
            ("remote", "fetch") => {
                let destination = value.split(|&byte| byte == b':').nth(1).unwrap();
                assert!(destination.starts_with(b"refs/remotes/"));
            }
            ("branch", "remote" | "pushremote") => assert!(value == b"origin" || value == b"."),
            ("submodule", "url") => assert!(!value.starts_with(b"ext::")),
            ("submodule", "update") => assert!(!value.starts_with(b"!")),
            ("extensions", name) => {
                assert!(name == "worktreeconfig" || name == "relativeworktrees")
            }
            _ => {}
        }
    }
}

/// Whatever we accept, git reads the same way.
pub fn against_git(dir: &Path) -> Check {
    let file = dir.join("config");
    Box::new(move |input| {
        let Some(settings) = parse_config(input) else {
            return;
        };
        std::fs::write(&file, input).unwrap();
        let mut git = Command::new("git");
        git.env_clear()
            .current_dir("/")
            .args(["config", "-z", "--no-includes", "--list", "-f"]);
        let listed = git.arg(&file).output().unwrap();
        assert!(listed.status.success(), "{listed:?}");
        let ours = settings.iter().map(
            |Setting {
                 section,
                 subsection,
                 name,
                 value,
             }| {
                let after = |mark: u8, bytes: &Option<Vec<u8>>| {
                    bytes
                        .as_ref()
                        .map(|bytes| [&[mark][..], bytes].concat())
                        .unwrap_or_default()
                };
                [
                    section.as_bytes(),
                    &after(b'.', subsection),
                    b".",
                    name.as_bytes(),
                    &after(b'\n', value),
                    b"\0",
                ]
                .concat()
            },
        );
        // Versions of git differ in which blank they keep inside an unquoted value.
        let shown = |bytes: &[u8]| {
            let alike = bytes
                .iter()
                .map(|&byte| if b"\t\r".contains(&byte) { b' ' } else { byte });
            alike.collect::<Vec<_>>().escape_ascii().to_string()
        };
        assert_eq!(
            shown(&ours.flatten().collect::<Vec<_>>()),
            shown(&listed.stdout)
        );
    })
}

/// As git's `sq_dequote_to_strvec` reads them.
fn dequoted(text: &str) -> Option<Vec<String>> {
    let (mut rest, mut words) = (text.trim_ascii(), Vec::new());
    while !rest.is_empty() {
        let mut word = String::new();
        loop {
            let part;
            (part, rest) = rest.strip_prefix('\'')?.split_once('\'')?;
            word += part;
            let Some(after) = rest.strip_prefix("\\'").or(rest.strip_prefix("\\!")) else {
                break;
            };
            word += &rest[1..2];
            rest = after;
        }
        words.push(word);
        if rest.starts_with('\'') {
            return None;
        }
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

/// Takes the input for each kind of file in turn.
pub fn files(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let passes = |dir, file| {
        vet_instructions(dir, file).unwrap()(input)
            .inspect_err(|why| assert_one_line(why))
            .is_ok()
    };
    if passes("rebase-merge", "git-rebase-todo") {
        let command = |line: &str| {
            line.trim_start_matches([' ', '\t'])
                .split([' ', '\t', '\r', '\0'])
                .next()
                .map(str::to_owned)
        };
        assert!(
            !text
                .split('\n')
                .filter_map(command)
                .any(|word| word == "x" || word == "exec")
        );
    }
    let is_built_in = |name: &[u8]| name.trim_ascii_end().iter().all(u8::is_ascii_lowercase);
    assert!(!passes("rebase-merge", "strategy") || is_built_in(input));
    if passes("sequencer", "opts") {
        let mut strategies = parse_config(input)
            .unwrap()
            .into_iter()
            .filter(|one| one.name == "strategy");
        assert!(strategies.all(|setting| setting.value.is_some_and(|name| is_built_in(&name))));
    }
    if passes("rebase-apply", "apply-opt") {
        // Git takes any prefix of a long option.
        let writes_elsewhere = |word: &String| word.starts_with("--un") || word.starts_with("--bu");
        assert!(
            dequoted(&text)
                .unwrap_or_default()
                .iter()
                .all(|word| word.starts_with('-') && !writes_elsewhere(word))
        );
    }
    if let Some(target) = pointer_target(input) {
        let target = target.as_os_str().as_encoded_bytes();
        assert!(
            !target.is_empty()
                && !target.contains(&0)
                && input[b"gitdir: ".len()..].starts_with(target)
        );
    }
}
