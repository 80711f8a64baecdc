//! The commands that only read, and the flags with which that stays true.

use crate::shell::{Expansion, UNKNOWN_PART, Word};

/// No argument makes these write or execute, so a glob is safe too.
const ANY_ARGUMENTS: &str = "basename cat cd cmp comm cut df dirname du echo egrep false fgrep grep head id \
    ls md5sum nl od paste pwd readlink realpath rev seq sha1sum sha256sum sha512sum stat tail tr true uname \
    wc which whoami";

/// The flags with which some commands only read. Long flags must be written in full, since an abbreviation may
/// stand for one that is not listed.
struct SafeFlags {
    commands: &'static [&'static str],
    /// Short flags with no value.
    switches: &'static str,
    /// Short flags that take the rest of the word, or else the next word.
    with_value: &'static str,
    /// Short flags that take the rest of the word only.
    with_attached_value: &'static str,
    /// Long flags without their dashes, separated by spaces.
    long: &'static str,
    /// With more operands than this, one is written to or created.
    max_operands: usize,
}

const NO_FLAGS: SafeFlags = SafeFlags {
    commands: &[],
    switches: "",
    with_value: "",
    with_attached_value: "",
    long: "",
    max_operands: usize::MAX,
};

const SAFE_FLAGS: &[SafeFlags] = &[
    SafeFlags {
        commands: &["rg"],
        switches: "0FHILNPSUabchilnopqsuvwx.",
        with_value: "ABCEMTdefgjmrt",
        long: "after-context before-context case-sensitive color column context count count-matches files \
            files-with-matches files-without-match fixed-strings follow glob heading hidden iglob \
            ignore-case invert-match json line-number line-regexp max-columns max-count max-depth multiline \
            no-filename no-heading no-ignore no-line-number no-messages null only-matching pcre2 quiet \
            regexp replace smart-case sort stats text trim type type-not vimgrep with-filename word-regexp",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["sort"],
        switches: "CMRVbcdfghimnrsuz",
        with_value: "kt",
        long: "check field-separator human-numeric-sort ignore-case key numeric-sort reverse stable unique \
            version-sort",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["uniq"],
        switches: "Dcdiuz",
        with_value: "fsw",
        long: "count ignore-case repeated unique",
        max_operands: 1,
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["base64"],
        switches: "di",
        with_value: "w",
        long: "decode wrap",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["diff"],
        switches: "BNabciqrsuwy",
        with_value: "CUx",
        long: "brief color exclude recursive unified",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["git status"],
        switches: "bsvz",
        with_attached_value: "u",
        long: "branch ignored long no-renames porcelain short show-stash untracked-files verbose",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["git log", "git diff", "git show"],
        switches: "0123456789RWabipsuwz",
        with_attached_value: "CGLMSUn",
        long: "abbrev abbrev-commit after all author before branches cached check color date decorate \
            diff-filter exit-code find-renames first-parent follow format graph grep ignore-all-space \
            ignore-space-change max-count merge-base merges name-only name-status no-color no-decorate \
            no-ext-diff no-merges no-patch no-renames no-textconv numstat oneline patch pretty quiet raw \
            relative remotes reverse shortstat since skip staged stat summary tags unified until word-diff",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["git branch"],
        switches: "alrv",
        long: "all color contains format list merged no-color no-merged remotes show-current sort verbose",
        max_operands: 0,
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["git ls-files"],
        switches: "cdimostz",
        long: "cached deleted exclude-standard ignored modified others stage",
        ..NO_FLAGS
    },
    SafeFlags {
        commands: &["git rev-parse"],
        switches: "q",
        long: "abbrev-ref git-dir is-inside-work-tree short show-toplevel verify",
        ..NO_FLAGS
    },
];

const FIND_SWITCHES: &str = "-H -L -P -a -and -depth -empty -executable -false -ls -not -o -or -print \
    -print0 -prune -quit -readable -true -writable -xdev";
const FIND_WITH_VALUE: &str = "-amin -atime -cmin -ctime -group -iname -ipath -iregex -links -lname -maxdepth \
    -mindepth -mmin -mtime -name -newer -path -perm -printf -regex -regextype -size -type -user -wholename";

/// `names` are separated by spaces.
fn is_listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

pub(crate) fn is_read_only(name: &str, arguments: &[Word]) -> bool {
    if is_listed(ANY_ARGUMENTS, name) {
        return arguments.iter().all(|word| {
            matches!(word.expansion, Expansion::Literal | Expansion::Glob)
                && !word.text.contains(UNKNOWN_PART)
        });
    }
    let Some(arguments) = arguments
        .iter()
        .map(Word::value)
        .collect::<Option<Vec<_>>>()
    else {
        return false;
    };
    match (name, &arguments[..]) {
        ("find", _) => find(&arguments),
        ("git", _) => git(&arguments),
        ("sed", ["-n", script, files @ ..]) => {
            prints_lines(script) && !files.iter().any(|file| file.starts_with('-'))
        }
        _ => !name.contains(' ') && has_only_safe_flags(name, &arguments),
    }
}

fn git(mut arguments: &[&str]) -> bool {
    loop {
        match arguments {
            ["--no-pager", rest @ ..] | ["-C", _, rest @ ..] => arguments = rest,
            [subcommand, rest @ ..] => {
                return has_only_safe_flags(&format!("git {subcommand}"), rest);
            }
            [] => return false,
        }
    }
}

fn find(arguments: &[&str]) -> bool {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if is_listed(FIND_WITH_VALUE, word) {
            words.next();
        } else if word.starts_with('-') && !is_listed(FIND_SWITCHES, word) {
            return false;
        }
    }
    true
}

/// Whether a `sed` script only prints lines by their numbers, as `1,20p;$p` does.
fn prints_lines(script: &str) -> bool {
    let is_line = |line: &str| {
        line == "$" || (!line.is_empty() && line.bytes().all(|byte| byte.is_ascii_digit()))
    };
    script.split(';').all(|part| {
        part.strip_suffix('p')
            .is_some_and(|range| range.splitn(2, ',').all(is_line))
    })
}

fn has_only_safe_flags(command: &str, arguments: &[&str]) -> bool {
    SAFE_FLAGS
        .iter()
        .any(|syntax| syntax.commands.contains(&command) && syntax.allows(arguments))
}

impl SafeFlags {
    /// A flag is checked even after `--` or as a value: an earlier flag may have taken that word for its own.
    fn allows(&self, arguments: &[&str]) -> bool {
        let mut operands = 0;
        let mut is_value = false;
        let mut options_ended = false;
        for word in arguments {
            let was_value = std::mem::take(&mut is_value);
            // With POSIXLY_CORRECT set, whatever follows an operand is one too.
            if options_ended
                || operands > 0
                || (!was_value && (*word == "-" || !word.starts_with('-')))
            {
                operands += 1;
            }
            if *word == "--" {
                options_ended = true;
            } else if let Some(long) = word.strip_prefix("--") {
                if !is_listed(self.long, long.split('=').next().unwrap_or_default()) {
                    return false;
                }
            } else if let Some(bundle) = word.strip_prefix('-') {
                let mut rest = bundle
                    .trim_start_matches(|letter| self.switches.contains(letter))
                    .chars();
                match rest.next() {
                    Some(letter) if self.with_value.contains(letter) => {
                        is_value = !was_value && rest.next().is_none()
                    }
                    Some(letter) if !self.with_attached_value.contains(letter) => return false,
                    _ => {}
                }
            }
        }
        operands <= self.max_operands
    }
}
