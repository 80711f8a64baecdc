//! The commands that only read, and the flags with which that stays true.

use crate::shell::{Kind, Word};

/// No argument makes these write or execute, so a glob is safe too.
const ANY_ARGUMENTS: &str = "basename cat cd cmp comm cut df dirname du echo egrep false fgrep grep head id \
    ls md5sum nl od paste pwd readlink realpath rev seq sha1sum sha256sum sha512sum stat tail tr true uname \
    wc which whoami";

/// Flags are spelled in full, since an abbreviation may stand for one that is not listed.
struct Syntax {
    commands: &'static [&'static str],
    /// Short flags with no value.
    letters: &'static str,
    /// Short flags that take the rest of the word, or else the next word.
    valued: &'static str,
    /// Short flags that take the rest of the word only.
    attached: &'static str,
    long: &'static str,
    /// With more operands than this, one is written to or created.
    operands: usize,
}

const PLAIN: Syntax = Syntax {
    commands: &[],
    letters: "",
    valued: "",
    attached: "",
    long: "",
    operands: usize::MAX,
};

const TABLE: &[Syntax] = &[
    Syntax {
        commands: &["rg"],
        letters: "0FHILNPSUabchilnopqsuvwx.",
        valued: "ABCEMTdefgjmrt",
        long: "after-context before-context case-sensitive color column context count count-matches files \
            files-with-matches files-without-match fixed-strings follow glob heading hidden iglob \
            ignore-case invert-match json line-number line-regexp max-columns max-count max-depth multiline \
            no-filename no-heading no-ignore no-line-number no-messages null only-matching pcre2 quiet \
            regexp replace smart-case sort stats text trim type type-not vimgrep with-filename word-regexp",
        ..PLAIN
    },
    Syntax {
        commands: &["sort"],
        letters: "CMRVbcdfghimnrsuz",
        valued: "kt",
        long: "check field-separator human-numeric-sort ignore-case key numeric-sort reverse stable unique \
            version-sort",
        ..PLAIN
    },
    Syntax {
        commands: &["uniq"],
        letters: "Dcdiuz",
        valued: "fsw",
        long: "count ignore-case repeated unique",
        operands: 1,
        ..PLAIN
    },
    Syntax {
        commands: &["base64"],
        letters: "di",
        valued: "w",
        long: "decode wrap",
        ..PLAIN
    },
    Syntax {
        commands: &["diff"],
        letters: "BNabciqrsuwy",
        valued: "CUx",
        long: "brief color exclude recursive unified",
        ..PLAIN
    },
    Syntax {
        commands: &["git status"],
        letters: "bsvz",
        attached: "u",
        long: "branch ignored long no-renames porcelain short show-stash untracked-files verbose",
        ..PLAIN
    },
    Syntax {
        commands: &["git log", "git diff", "git show"],
        letters: "0123456789RWabipsuwz",
        attached: "CGLMSUn",
        long: "abbrev abbrev-commit after all author before branches cached check color date decorate \
            diff-filter exit-code find-renames first-parent follow format graph grep ignore-all-space \
            ignore-space-change max-count merge-base merges name-only name-status no-color no-decorate \
            no-ext-diff no-merges no-patch no-renames no-textconv numstat oneline patch pretty quiet raw \
            relative remotes reverse shortstat since skip staged stat summary tags unified until word-diff",
        ..PLAIN
    },
    Syntax {
        commands: &["git branch"],
        letters: "alrv",
        long: "all color contains format list merged no-color no-merged remotes show-current sort verbose",
        operands: 0,
        ..PLAIN
    },
    Syntax {
        commands: &["git ls-files"],
        letters: "cdimostz",
        long: "cached deleted exclude-standard ignored modified others stage",
        ..PLAIN
    },
    Syntax {
        commands: &["git rev-parse"],
        letters: "q",
        long: "abbrev-ref git-dir is-inside-work-tree short show-toplevel verify",
        ..PLAIN
    },
];

const FIND_SWITCHES: &str = "-H -L -P -a -and -depth -empty -executable -false -ls -not -o -or -print \
    -print0 -prune -quit -readable -true -writable -xdev";
const FIND_VALUED: &str = "-amin -atime -cmin -ctime -group -iname -ipath -iregex -links -lname -maxdepth \
    -mindepth -mmin -mtime -name -newer -path -perm -printf -regex -regextype -size -type -user -wholename";

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

pub(crate) fn is_read_only(name: &str, arguments: &[Word]) -> bool {
    if lists(ANY_ARGUMENTS, name) {
        return arguments.iter().all(|word| {
            matches!(word.kind, Kind::Literal | Kind::Glob) && !word.text.contains('\0')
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
        _ => !name.contains(' ') && in_table(name, &arguments),
    }
}

fn git(mut arguments: &[&str]) -> bool {
    loop {
        match arguments {
            ["--no-pager", rest @ ..] | ["-C", _, rest @ ..] => arguments = rest,
            [subcommand, rest @ ..] => return in_table(&format!("git {subcommand}"), rest),
            [] => return false,
        }
    }
}

fn find(arguments: &[&str]) -> bool {
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        if lists(FIND_VALUED, word) {
            words.next();
        } else if word.starts_with('-') && !lists(FIND_SWITCHES, word) {
            return false;
        }
    }
    true
}

fn prints_lines(script: &str) -> bool {
    let is_line = |line: &str| {
        line == "$" || (!line.is_empty() && line.bytes().all(|byte| byte.is_ascii_digit()))
    };
    script.split(';').all(|part| {
        part.strip_suffix('p')
            .is_some_and(|range| range.splitn(2, ',').all(is_line))
    })
}

fn in_table(command: &str, arguments: &[&str]) -> bool {
    TABLE
        .iter()
        .any(|syntax| syntax.commands.contains(&command) && syntax.admits(arguments))
}

impl Syntax {
    /// A flag is checked even after `--` or as a value: an earlier flag may have taken that word for its own.
    fn admits(&self, arguments: &[&str]) -> bool {
        let (mut operands, mut is_value, mut ended) = (0, false, false);
        for word in arguments {
            let was_value = std::mem::take(&mut is_value);
            // With POSIXLY_CORRECT set, whatever follows an operand is one too.
            if ended || operands > 0 || (!was_value && (*word == "-" || !word.starts_with('-'))) {
                operands += 1;
            }
            if *word == "--" {
                ended = true;
            } else if let Some(long) = word.strip_prefix("--") {
                if !lists(self.long, long.split('=').next().unwrap_or_default()) {
                    return false;
                }
            } else if let Some(bundle) = word.strip_prefix('-') {
                let mut rest = bundle
                    .trim_start_matches(|letter| self.letters.contains(letter))
                    .chars();
                match rest.next() {
                    Some(letter) if self.valued.contains(letter) => {
                        is_value = !was_value && rest.next().is_none()
                    }
                    Some(letter) if !self.attached.contains(letter) => return false,
                    _ => {}
                }
            }
        }
        operands <= self.operands
    }
}
