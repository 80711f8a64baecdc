//! Compares `check` and load errors with the real `codex execpolicy check`.

mod common;

use std::process::Command;

use common::{argv, load};
use serde_json::Value;

/// `None` if Codex refuses the file.
fn codex(text: &str, words: &[&str], resolve: bool) -> Option<Value> {
    let binary = std::env::var_os("RINGFENCE_CODEX")
        .expect("set RINGFENCE_CODEX to the path of the codex binary");
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join("test.rules");
    std::fs::write(&file, text).unwrap();
    let mut command = Command::new("unshare");
    command
        .env_clear()
        .env("HOME", home.path())
        .args(["--map-current-user", "--net"])
        .arg(binary);
    command
        .args(["execpolicy", "check", "-r"])
        .arg(file)
        .args(resolve.then_some("--resolve-host-executables"));
    let output = command.arg("--").args(words).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() || stderr.contains("failed to parse"),
        "codex did not run: {stderr}"
    );
    output
        .status
        .success()
        .then(|| serde_json::from_slice(&output.stdout).unwrap())
}

fn assert_same(text: &str, words: &[&str], resolve: bool) -> Value {
    let ours = load(text)
        .unwrap_or_else(|error| panic!("{error}"))
        .check(&argv(words), resolve);
    assert_eq!(
        Some(&ours),
        codex(text, words, resolve).as_ref(),
        "{text}\n{words:?}"
    );
    ours
}

#[test]
fn matches_are_reported_alike() {
    let text = r#"
prefix_rule(["git"])
prefix_rule(["git", ["push", "pull"]], "prompt", ["git 'push' x", ["/usr/bin/git", "pull"]], ["git"], " j ")
prefix_rule(pattern = [["git", "hg", "git"], "push", "-f"], decision = "forbidden")
prefix_rule(["/opt/git", "push"])
prefix_rule(["ls", "*"])
host_executable("git", ["/old/git"])
host_executable(name = "git", paths = ["/usr/bin/git", "/opt/x/../git"])
network_rule("[::1]:80", "https_connect", "deny", "j")
"#;
    for line in [
        "git",
        "git push -f x",
        "hg push -f",
        "ls *",
        "ls x",
        "/usr/bin//git pull",
        "/old/git pull",
        "/opt/git push",
        "/opt/git pull",
        "./x/../hg push -f",
        "bash -lc git",
        "git -C . push",
    ] {
        for resolve in [false, true] {
            assert_same(text, &Vec::from_iter(line.split(' ')), resolve);
        }
    }
}

#[test]
fn programs_compute_the_same_values() {
    let text = r#"
def say(value, end = ""):
    """Shows a value in the report."""
    prefix_rule(["x"], justification = "<%s>%s" % (value, end))

def first(items):
    for item in items:
        if item == "a":
            continue
        elif item not in ("b", "c"):
            break
        else:
            return item
    return None

name, count = "n", 2
say(f"{name}{{{count}}}", end = '\q\x41\101\u00e9\t\
')
say(r"\"\n\'" + '''a
'b''')
words = "a b  c".split(); alias = words
alias += ["d"]
words.append("e"); words.extend(("f",))
say("-".join([w.upper() + str(i) for i, w in enumerate(words) if i != 1]))
say(",".join([a + b for a in words[:2] for b in words[-2:]]))
say(first(words)); say(first(["z"])); say(words[-1]); say("héllo"[1:3]); say(len("é") - 3)
table = {"k": 1, "j": 2,}
table["l"] = 3
for key, value in table.items():
    say("{}={v}".format(key, v = value))
say({k: v for k, v in zip(sorted(table), range(1, 9))}["k"])
say(table.get("z", "none") if not [] and 1 < 2 else "other")
say("" or " A.b ".strip().lower().replace(".", "::")); say("ab".startswith("a")); say("b" in "abc")
"#;
    assert_eq!(
        assert_same(text, &["x"], false)["matchedRules"]
            .as_array()
            .unwrap()
            .len(),
        17
    );
}

#[test]
fn the_same_files_are_refused() {
    for text in [
        "prefix_rule(",
        "prefix_rule()",
        "prefix_rule([])",
        "prefix_rule('a')",
        "prefix_rule(('a',))",
        "prefix_rule([1])",
        "prefix_rule(['a', []])",
        "prefix_rule(['a' 'b'])",
        "prefix_rule(['a'], 'deny')",
        "prefix_rule(['a'], colour = 1)",
        "prefix_rule(['a'], pattern = ['a'])",
        "prefix_rule(['a'], justification = ' ')",
        "prefix_rule(['a'], justification = None)",
        "prefix_rule(['a'], match = ['b'])",
        "prefix_rule(['a'], not_match = ['a b'])",
        "prefix_rule(['a'], not_match = [''])",
        "prefix_rule(['a'], match = ['a \"'])",
        "prefix_rule(['a'], match = ['/bin/a']); host_executable('a', [])",
        "host_executable('a/b', [])",
        "host_executable('a', ['a'])",
        "host_executable('a', ['/b'])",
        "network_rule('*.a.test', 'https', 'deny')",
        "network_rule('https://a.test', 'https', 'deny')",
        "network_rule('', 'https', 'deny')",
        "network_rule('[::1', 'https', 'deny')",
        "network_rule('a', 'HTTP', 'deny')",
        "network_rule('a', 'http')",
        "x = y",
        "x = [][0]",
        "x = 'a' + 1",
        "  x = 1",
        "return",
        "load('a', 'b')",
        "fail('no')",
    ] {
        assert!(load(text).is_err(), "we accept {text}");
        assert_eq!(codex(text, &["a"], false), None, "{text}");
    }
}
