//! Runs the commands in the README and in `docs`. `markdown.rs` says how to mark a block.

use std::fs;

use crate::markdown::{Block, blocks};
use crate::world::*;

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

const OPAQUE: [&str; 7] = ["inline", "text", "json", "toml", "yaml", "diff", "python"];

impl Block {
    fn comment(&self, key: &str) -> Option<&str> {
        self.comments
            .iter()
            .find_map(|comment| comment.strip_prefix(key))
            .map(str::trim)
    }

    fn is_excused(&self, command: &str) -> bool {
        let mut excuses = self
            .comments
            .iter()
            .filter_map(|comment| comment.strip_prefix("not run"));
        excuses.any(|excuse| {
            match excuse
                .strip_prefix(" `")
                .and_then(|rest| rest.split_once("`:"))
            {
                Some((text, reason)) => command.contains(text) && !reason.trim().is_empty(),
                None => excuse
                    .strip_prefix(':')
                    .is_some_and(|reason| !reason.trim().is_empty()),
            }
        })
    }
}

/// It has no network but its own loopback, and no process outlives it.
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

fn fault(block: &Block) -> Option<String> {
    let mut commands = block.commands();
    if block.language == "python" && block.text.contains("import ringfence") {
        commands.push((format!("python3 - <<'END'\n{}END", block.text), None));
    }
    commands.retain(|(command, _)| !block.is_excused(command));
    if commands.is_empty() {
        return None;
    }
    if commands.iter().all(|(_, shown)| shown.is_none()) {
        let lines: Vec<_> = commands.into_iter().map(|(line, _)| line).collect();
        commands = vec![(
            format!(
                "trap 'echo \"failed: $BASH_COMMAND\"' ERR\n{}",
                lines.join("\n")
            ),
            None,
        )];
    }
    let world = World::new();
    run(
        &world,
        &format!("{PROJECT}{}", block.comment("first:").unwrap_or_default()),
    )
    .ok();
    commands.iter().find_map(|(command, shown)| {
        let Ran { status, stdout, .. } = run(&world, command);
        let printed = stdout.replace(&*world.workspace.to_string_lossy(), "/home/me/project");
        let printed = printed.replace(&*world.home.to_string_lossy(), "/home/me");
        let problem = match shown {
            Some(shown) if shown.trim_end() != printed.trim_end() => format!("`{command}` prints something else"),
            None if status != 0 => format!("the block exits with {status}"),
            _ => return None,
        };
        Some(format!(
            "{}: {problem}:\n{printed}\nCorrect the block, or put one of these on the line above it:\n  \
             <!-- first: SCRIPT THAT MAKES WHAT IT NEEDS -->\n  <!-- not run `PART OF ONE COMMAND`: REASON -->\n  \
             <!-- not run: REASON -->\n",
            block.place
        ))
    })
}

#[test]
fn the_documented_commands_work() {
    let faults: Vec<_> = blocks(&source_tree()).iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn a_block_that_fails_or_shows_the_wrong_output_is_noticed() {
    let fails = |language: &str, text: &str, comment: &str| {
        let (language, text, comments) = (language.into(), text.into(), vec![comment.into()]);
        fault(&Block {
            place: String::new(),
            language,
            text,
            comments,
        })
        .is_some()
    };
    assert!(
        fails("sh", "false\ntrue\n", "not run:")
            && !fails("sh", "false\ntrue\n", "not run `false`: it fails")
    );
    assert!(fails("console", "$ echo a\nb\n", "") && !fails("console", "$ echo a\na\n", ""));
}

#[test]
fn no_other_block_goes_unchecked() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let fault = |block: &Block| match block.comment("from:") {
        Some(path) => {
            let file = fs::read_to_string(source_tree().join(path)).unwrap_or_default();
            (!words(&file).contains(&words(&block.text)))
                .then(|| format!("copy it again from {path}"))
        }
        None if OPAQUE.contains(&&*block.language)
            || !block.commands().is_empty()
            || block.is_excused("") =>
        {
            None
        }
        None => Some(format!(
            "make it `sh`, `console` (with `$ `) or one of {:?}, or put <!-- from: PATH --> or \
             <!-- not run: REASON --> on the line above it",
            &OPAQUE[1..]
        )),
    };
    let blocks = blocks(&source_tree());
    let faults: Vec<_> = blocks
        .iter()
        .filter_map(|block| Some(format!("{}: {}", block.place, fault(block)?)))
        .collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

/// `module::name` is a boundary test, and `crate/path.rs::name` a test in that file under `crates`.
fn is_a_test(reference: &str) -> bool {
    let Some((place, name)) = reference.split_once("::") else {
        return false;
    };
    let file = match place.ends_with(".rs") {
        true => format!("crates/{place}"),
        false => format!("tests/boundary/{place}.rs"),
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
