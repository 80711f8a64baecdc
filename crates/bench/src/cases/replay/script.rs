//! The 200 commands: a look around, an install, a build, ten changes of nineteen commands, and a last check.

use super::project::{C_FILES, MODULES, PACKAGES, test};

const CHANGES: usize = 10;
const UNITTEST: &str = "PYTHONPATH=.deps python3 -m unittest";
const BUILD: &str = "make -s -j2 && build/tool";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Search,
    Read,
    Edit,
    Git,
    Build,
    Test,
    Install,
}

use Kind::{Build, Edit, Git, Install, Read, Search, Test};

pub const KINDS: [Kind; 7] = [Search, Read, Edit, Git, Build, Test, Install];

pub struct Step {
    pub kind: Kind,
    pub script: String,
    /// What shows that the work was done: in `file` afterwards, or without one in the output.
    pub expected: String,
    pub file: Option<String>,
}

fn prints(kind: Kind, script: impl Into<String>, expected: impl Into<String>) -> Step {
    Step {
        kind,
        script: script.into(),
        expected: expected.into(),
        file: None,
    }
}

fn edits(file: &str, script: String, expected: impl Into<String>) -> Step {
    Step {
        file: Some(file.to_owned()),
        ..prints(Edit, script, expected)
    }
}

pub fn steps() -> Vec<Step> {
    let pip = "python3 -m pip install --disable-pip-version-check --no-index -f wheels -t .deps dependency";
    let build = |changes| prints(Build, BUILD, format!("weight {}.", C_FILES + changes));
    let mut steps = vec![
        prints(Read, "ls -a", "Makefile"),
        prints(Read, "cat README.md", "then the tests"),
        prints(
            Git,
            "git log --oneline -10",
            format!("Add package{}", PACKAGES - 1),
        ),
        prints(Install, pip, "Successfully installed dependency-1.0"),
        build(0),
    ];
    for n in 0..CHANGES {
        steps.extend(change(n));
        steps.extend((n % 3 == 0 && n > 0).then(|| build(n + 1)));
    }
    steps.push(prints(
        Test,
        UNITTEST,
        format!("Ran {} tests", PACKAGES + CHANGES),
    ));
    steps.push(prints(
        Git,
        "git diff --stat",
        format!("{} files changed", 2 * CHANGES),
    ));
    steps
}

fn change(n: usize) -> [Step; 19] {
    let (dir, part) = (format!("app/package{n}"), format!("native/part{n}.c"));
    let (file, new_test) = (
        format!("{dir}/module0.py"),
        format!("tests/test_change{n}.py"),
    );
    let history = match n % 3 {
        0 => prints(
            Git,
            format!("git log --oneline -- {dir}"),
            format!("Add package{n}"),
        ),
        1 => prints(
            Git,
            format!("git blame -L 1,10 {file}"),
            "Not Committed Yet",
        ),
        _ => prints(Git, format!("git show HEAD:{file}"), "LIMIT = 2"),
    };
    [
        prints(
            Search,
            format!("rg -n 'def handle_{n}_0_0' ."),
            format!("{file}:6:"),
        ),
        prints(
            Search,
            format!("rg -l 'package{n}\\b' ."),
            format!("tests/test_package{n}.py"),
        ),
        prints(
            Search,
            format!("rg --files -g '*package{n}*' ."),
            format!("tests/test_package{n}.py"),
        ),
        prints(
            Search,
            format!("grep -rn '^LIMIT' {dir}"),
            format!("{file}:3:"),
        ),
        prints(
            Search,
            format!("find . -name 'part{n}.c' -not -path './.git/*'"),
            &part,
        ),
        prints(
            Read,
            format!("ls -l {dir}"),
            format!("module{}.py", MODULES - 1),
        ),
        prints(Read, format!("cat {file}"), format!("handle_{n}_0_19")),
        prints(
            Read,
            format!("sed -n 1,60p {dir}/module1.py"),
            format!("handle_{n}_1_8"),
        ),
        prints(
            Read,
            format!("sed -n 60,120p {dir}/module1.py"),
            format!("handle_{n}_1_18"),
        ),
        prints(
            Read,
            format!("nl -ba {dir}/module2.py | sed -n 1,80p"),
            format!("handle_{n}_2_12"),
        ),
        prints(
            Read,
            format!("head -50 tests/test_package{n}.py"),
            format!("class Limit{n}"),
        ),
        prints(Read, format!("cat {part}"), format!("int part{n}")),
        edits(
            &file,
            format!("sed -i 's/^LIMIT = 2/LIMIT = 3/' {file}"),
            "LIMIT = 3",
        ),
        edits(
            &part,
            format!("sed -i 's/WEIGHT 1/WEIGHT 2/' {part}"),
            "WEIGHT 2",
        ),
        edits(
            &new_test,
            format!("cat > {new_test} <<'END'\n{}END", test(n, 3)),
            test(n, 3),
        ),
        prints(Test, format!("{UNITTEST} {new_test}"), "Ran 1 test"),
        prints(Git, "git status --short", format!("?? {new_test}")),
        prints(Git, format!("git diff -- {dir}"), "+LIMIT = 3"),
        history,
    ]
}

#[test]
fn the_mix_is_the_documented_one() {
    let counts = KINDS.map(|kind| steps().iter().filter(|step| step.kind == kind).count());
    assert_eq!(counts, [50, 72, 30, 32, 4, 11, 1]);
}
