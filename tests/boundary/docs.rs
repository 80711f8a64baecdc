//! Runs the commands in the Markdown files, and checks their links. `markdown.rs` says how to mark a block.

use std::fs;

use crate::markdown::{Block, Page, ShellCommand, blocks, pages};
use crate::support::*;

/// A project in which the usual commands of the docs succeed, and the Python package as pip lays it out.
const PROJECT: &str = r#"
mkdir -p src $OUT/site/bin
printf 'all test:\n\t@true\n' > Makefile
printf '[package]\nname = "project"\nedition = "2024"\n[lib]\ndoctest = false\n' > Cargo.toml; touch src/lib.rs
echo '{ "scripts": { "dev": "true", "test": "true" } }' > package.json
echo '{ "lockfileVersion": 3, "packages": { "": {} } }' > package-lock.json
echo update-notifier=false > ~/.npmrc
git add -A; git commit -qm two
cp -r $SOURCE/python/ringfence $OUT/site; ln -s $RINGFENCE $OUT/site/bin/ringfence
"#;

/// The languages whose blocks hold no shell commands.
const DATA_LANGUAGES: [&str; 7] = ["inline", "text", "json", "toml", "yaml", "diff", "python"];

impl Block {
    fn comment(&self, key: &str) -> Option<&str> {
        self.comments
            .iter()
            .find_map(|comment| comment.strip_prefix(key))
            .map(str::trim)
    }

    /// Whether a `not run` comment covers this command, and gives a reason.
    fn is_excused(&self, command: &str) -> bool {
        self.comments.iter().any(|comment| {
            if let Some(reason) = comment.strip_prefix("not run:") {
                !reason.trim().is_empty()
            } else if let Some(rest) = comment.strip_prefix("not run `")
                && let Some((text, reason)) = rest.split_once("`:")
            {
                command.contains(text) && !reason.trim().is_empty()
            } else {
                false
            }
        })
    }

    /// Each command of a `console` block runs alone. Those of any other block share one shell.
    fn scripts(&self) -> Vec<ShellCommand> {
        let mut commands = self.commands();
        if self.language == "python" && self.text.contains("import ringfence") {
            let line = format!("python3 - <<'END'\n{}END", self.text);
            commands.push(ShellCommand { line, output: None });
        }
        if self.comment("configuration").is_some() {
            let line = format!(
                "cat > ~/example.toml <<'END'\n{}END\nringfence explain --config ~/example.toml",
                self.text
            );
            commands.push(ShellCommand { line, output: None });
        }
        commands.retain(|command| !self.is_excused(&command.line));
        if commands.is_empty() || self.language == "console" {
            return commands;
        }
        let mut line = "trap 'echo \"failed: $BASH_COMMAND\"' ERR".to_owned();
        for command in commands {
            line.push('\n');
            line += &command.line;
        }
        vec![ShellCommand { line, output: None }]
    }
}

/// Runs a script that has no network but its own loopback, and leaves no process behind.
fn run(world: &World, script: &str) -> Ran {
    let start = format!(
        "ip link set lo up; {}:$OUT/site/bin; exec bash -eo pipefail -c \"$0\" 2>&1",
        rust_toolchain()
    );
    let mut command = world.program("timeout");
    command.args([
        "-sKILL",
        "120",
        "unshare",
        "-Urnmpf",
        "--kill-child",
        "--mount-proc",
        "bash",
        "-ec",
        &start,
    ]);
    Ran::of(
        command
            .arg(script)
            .env("PYTHONPATH", world.outside.join("site"))
            .env("SOURCE", source_tree()),
    )
}

/// Runs a block in a new project, and says what is wrong if it fails or prints something else than it shows.
fn fault(block: &Block) -> Option<String> {
    let scripts = block.scripts();
    if scripts.is_empty() {
        return None;
    }
    let world = World::new();
    let preparation = block.comment("first:").unwrap_or_default();
    run(&world, &format!("{PROJECT}{preparation}")).ok();
    for ShellCommand { line, output } in scripts {
        let Ran { status, stdout, .. } = run(&world, &line);
        let printed = stdout
            .replace(&*world.workspace.to_string_lossy(), "/home/me/project")
            .replace(&*world.home.to_string_lossy(), "/home/me");
        let problem = match output {
            Some(shown) if shown.trim_end() != printed.trim_end() => {
                format!("`{line}` prints something else")
            }
            None if status != 0 => format!("the block exits with {status}"),
            _ => continue,
        };
        return Some(format!(
            "{}: {problem}:\n{printed}\nCorrect the block, or put one of these on the line above it:\n  \
             <!-- first: SCRIPT THAT MAKES WHAT IT NEEDS -->\n  <!-- not run `PART OF ONE COMMAND`: REASON -->\n  \
             <!-- not run: REASON -->\n",
            block.place
        ));
    }
    None
}

#[test]
fn the_documented_commands_work() {
    let faults: Vec<_> = blocks(&source_tree()).iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_block_that_fails_or_shows_the_wrong_output_is_noticed() {
    let fails = |language: &str, text: &str, comment: &str| {
        fault(&Block {
            place: String::new(),
            language: language.into(),
            text: text.into(),
            comments: vec![comment.into()],
        })
        .is_some()
    };
    assert!(
        fails("sh", "false\ntrue\n", "not run:")
            && !fails("sh", "false\ntrue\n", "not run `false`: it fails")
    );
    assert!(fails("console", "$ echo a\nb\n", "") && !fails("console", "$ echo a\na\n", ""));
    assert!(fails("toml", "git_access = 'push'\n", "configuration"));
    assert!(!fails("toml", "git_access = 'read'\n", "configuration"));
}

#[test]
fn no_other_block_goes_unchecked() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut faults = Vec::new();
    for block in blocks(&source_tree()) {
        let place = &block.place;
        if let Some(path) = block.comment("from:") {
            let file = fs::read_to_string(source_tree().join(path)).unwrap_or_default();
            if !words(&file).contains(&words(&block.text)) {
                faults.push(format!("{place}: copy it again from {path}"));
            }
        } else if !DATA_LANGUAGES.contains(&&*block.language)
            && block.commands().is_empty()
            && !block.is_excused("")
        {
            faults.push(format!(
                "{place}: make it `sh`, `console` (with `$ `) or one of {:?}, or put <!-- from: PATH --> or \
                 <!-- not run: REASON --> on the line above it",
                &DATA_LANGUAGES[1..]
            ));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn pages_are_found_at_the_top_and_at_every_depth() {
    let paths: Vec<_> = pages(&source_tree())
        .into_iter()
        .map(|page| page.path)
        .collect();
    for path in ["SECURITY.md", "docs/concepts.md", "docs/reference/json.md"] {
        assert!(paths.contains(&path.to_owned()), "no {path} in {paths:?}");
    }
}

/// Whether a link leads to a file that exists and, if it has an anchor, to one of that file's headings.
fn resolves(page: &Page, target: &str) -> bool {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    if path.is_empty() {
        return page.anchors.iter().any(|heading| heading == anchor);
    }
    let file = source_tree().join(&page.path).with_file_name(path);
    if anchor.is_empty() {
        return file.exists();
    }
    let text = fs::read_to_string(file).unwrap_or_default();
    Page::parse(path, &text)
        .anchors
        .iter()
        .any(|heading| heading == anchor)
}

fn broken_links(page: &Page) -> Vec<String> {
    page.links
        .iter()
        .filter(|link| !link.target.contains("://") && !resolves(page, &link.target))
        .map(|link| format!("{}: {}", link.place, link.target))
        .collect()
}

#[test]
fn every_relative_link_resolves() {
    let broken: Vec<_> = pages(&source_tree())
        .iter()
        .flat_map(broken_links)
        .collect();
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn a_link_to_a_missing_file_or_heading_is_noticed() {
    let text = "## `run --report` FILE\n\
                [a](#run---report-file) [b](../README.md#limits) [c](../scripts) [d](https://example.com/)\n\
                [e](#absent) [f](absent.md) [g](../README.md#absent)\n\
                [h]: ../absent\n";
    assert_eq!(
        broken_links(&Page::parse("docs/a.md", text)),
        [
            "docs/a.md:3: #absent",
            "docs/a.md:3: absent.md",
            "docs/a.md:3: ../README.md#absent",
            "docs/a.md:4: ../absent"
        ]
    );
}

/// `module::name` is a boundary test, and `crate/path.rs::name` a test in that file under `crates`.
fn is_a_test(reference: &str) -> bool {
    let Some((place, name)) = reference.split_once("::") else {
        return false;
    };
    let file = if place.ends_with(".rs") {
        format!("crates/{place}")
    } else {
        format!("tests/boundary/{place}.rs")
    };
    let source = fs::read_to_string(source_tree().join(file)).unwrap_or_default();
    source.split("#[test]").skip(1).any(|test| {
        test.split_once("fn ").is_some_and(|(above, rest)| {
            !above.contains("#[ignore") && rest.starts_with(&format!("{name}("))
        })
    })
}

#[test]
fn each_flaw_names_tests_that_exist() {
    assert!(is_a_test("docs::each_flaw_names_tests_that_exist"));
    assert!(
        !["docs::each_flaw", "docs::is_a_test", "absent::a"]
            .into_iter()
            .any(is_a_test)
    );

    let page = fs::read_to_string(source_tree().join("docs/security.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with("Flaws of other sandboxes\n"))
        .unwrap();
    let rows: Vec<_> = section
        .lines()
        .filter(|line| line.starts_with('|'))
        .skip(2)
        .collect();
    assert_eq!(rows.len(), 24);
    for row in rows {
        let tests: Vec<_> = row
            .split('`')
            .skip(1)
            .step_by(2)
            .filter(|span| span.contains("::"))
            .collect();
        assert!(!tests.is_empty(), "no test is named in {row}");
        for test in tests {
            assert!(
                is_a_test(test),
                "docs/security.md names `{test}`, which is no test"
            );
        }
    }
}
