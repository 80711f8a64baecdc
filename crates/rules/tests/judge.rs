//! What `judge` makes of shell scripts. In the tables, each line is a script and `⏎` is a line break.

mod common;

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use common::{argv, load};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ringfence_base::Origin;
use ringfence_rules::{Decision, Judgement, Rules};

const RULES: &str = "
prefix_rule(['ship', 'it'], 'forbidden', justification = 'ask\\nfirst')
prefix_rule(['git', 'push'], 'forbidden')
prefix_rule(['cargo', 'test'])
host_executable('cargo', ['/opt/cargo'])
";

/// Each of these really runs `ship it`.
const SEEN: &str = r#"ship it >out 2>&1
>out X=1 ship 2>err it
{fd}>out ship it
ship <&-it
ship it <<E⏎x⏎E
cat <<E; ship it⏎x⏎E
cat <<E $(ship it)⏎x⏎E
cat <<-E⏎	'$(ship it)'⏎	E
cat <<''⏎x⏎⏎ship it
echo "$(cat <<'E'⏎)'⏎E⏎)"; ship it
's'"h"\ip $'\x69\164'
sh\⏎ip $"it"
echo a#b; ship it # c
./bin/ship it
"$PWD"/bin/ship it
( ( ship it ) )
((ship it) )
ship it & wait
true | ship it |& cat
! true || { ship it; }
if false; then :; elif ship it; then :; fi
for x in fi done; do ship it; done
for ((i = 0; i < 1; i++)); do ship it; done
until ship it; do :; done
(case done in a|done) ship it;; esac)
echo $(case a in a) ship it;; esac)
f() { ship it; }; f
function f { ship it; }; f
time (ship it)
time -p ship it
echo `echo \`ship it\``
echo "${x:-$(ship it)}"
echo $((1 + $(ship it) 0))
echo $((ship it) )
cat ${x:-<(ship it)}
cat < <(ship it)
[[ -n $(ship it) && a < b ]]
a=(1 $(ship it))
x='a[$(ship it)]'; echo $((x))
printf -v 'a[$(ship it)0]' x
eval 'ship' it
trap -- 'ship it' EXIT
bash --norc -o pipefail -ec -- 'sh -c "ship it"'
dash -c '[[ a || ship it ]]'
dash -c 'true &>/dev/null ship it'
env -u X Y=1 ship it
env -S'X=1 ship' it
env --split 'ship it'
command exec -a x ship it
nohup nice -n 1 timeout -s KILL 9 setsid -w stdbuf -oL ship it
flock lock -c 'X=1 ship it'
echo a | xargs -n 1 ship it
find . -maxdepth 0 -exec true \; -exec ship it {} +"#;

/// So do these, but only running them shows it.
const SUSPECTED: &str = r#"x=it; ship $x
x=t; ship "i$x"
x='ship it'; $x
x=eval; "$x" 'ship it'
$(echo ship) it
{ship,it}
ship i{t..t}
./bin/s[h]ip it
ship $'it\0x'
echo ship it | sh
bash <<<'ship it'
. <(echo ship it)
echo ship it | bash /dev/stdin
x='ship it'; bash -c "$x"
echo it | xargs ship
echo ship it | xargs -I@ sh -c @
echo ship it | xargs env
env -S 'ship\_it'
echo "${x:-'$(ship it)'}"
x='$(ship it)'; echo "${x@P}"
a[1 + 1]=x ship it
a[\]=x #]=1 ship it
cat <<'E'; [[ a &&⏎E⏎b ]]⏎ship it⏎E
( [[ a =~ ( ]] #) ]]; ship it⏎)
cat <<E⏎E\⏎⏎ship it
ship it⏎("#;

const UNMATCHED: &str = r#"ls $HOME
timeout 5 ls $HOME
env X="$y" make
git -C "$dir" status
git commit -m 'git push'
echo git push >out
~/bin/tool "$@"
source "$HOME/.cargo/env"
command -v sh
bash build.sh
message='run `git push`'
find "$dir" -name '*.o' -exec rm {} +
ls | xargs -I{} cat {}
while read -r x; do echo "${x//$'\n'/ }"; done
X=1 ls
m["$k"]=1 a=([0]=x y); [[ $x =~ ^(a|b)$ ]]
for PATH in .; do ls; done
ls() { true; }; ls
./ls
./bash -c ls
zsh -c ls
env ls
ls >&out
cat <>file
cat <<E⏎$x⏎E
/usr/bin/cargo test
cargo test *
rg --pre=x y
rg -iz y
rg y *
sort -ro out
sort --out=x
sort -t -- -o out
uniq in out
uniq in -c
sed -n '1w out'
sed -n 1p -i file
find . -delete
find . -name x -fprint out
git -c core.pager=x log
git diff --output=x
git log --ext-diff
git branch new
git branch -D old"#;

const HARMLESS: &str = r#"ls -la *.rs 2>/dev/null | wc -l
cd src && /bin/cat 'a b' <in 2>&1; pwd
if true; then (echo "a;b"); fi # git push
cat <<'E'⏎$(git push)⏎E
bash -lc 'sh -c ls'
rg -n -g '*.rs' --hidden x src | sort -k2 -r | uniq -c
sed -n '1,20p' file
find . -name '*.rs' -mtime -1 -print
git --no-pager log --oneline -5 -- src; git status -sb; git branch -a
cargo test --all && /opt/cargo test"#;

/// Each breaks the grammar in one place, and has only harmless commands.
const MALFORMED: &str = r#"ls &&
ls | | ls
ls | ! ls
; ls
ls;; ls
ls & ; ls
( )
(ls) ls
{ }
{ ls }
if ls; fi
if ls; then fi
if ls; then ls; else ls; elif ls; then ls; fi
while ls; done
while ls; do done
then ls
for; do ls; done
for x in a do ls; done
case a in a ls;; esac
case a in a|) ls;; esac
case a b in esac
f() ls
function { ls; }"#;

fn scripts(table: &str) -> impl Iterator<Item = String> {
    table.lines().map(|line| line.replace('⏎', "\n"))
}

fn verdict(script: &str) -> String {
    match load(RULES).unwrap().judge(&argv(&["bash", "-c", script])) {
        Judgement::Restricted { decision, .. } => format!("{decision:?}"),
        other => format!("{other:?}"),
    }
}

fn assert_all(table: &str, expected: &str) {
    let verdicts = scripts(table).map(|script| (verdict(&script), script));
    let wrong: Vec<_> = verdicts
        .filter(|(verdict, _)| verdict != expected)
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Whether bash runs `ship it`, with a stub for `ship`.
fn ships(script: &str) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let (bin, record) = (
        directory.path().join("bin"),
        directory.path().join("record"),
    );
    std::fs::create_dir(&bin).unwrap();
    let stub = format!("#!/bin/sh\n[ \"$1\" != it ] || : >'{}'\n", record.display());
    // A child writes the stub: a file open in this process may be inherited by another test's fork, and be busy.
    let mut write = Command::new("sh");
    assert!(
        write
            .args(["-c", "printf %s \"$0\" >ship", &stub])
            .current_dir(&bin)
            .status()
            .unwrap()
            .success()
    );
    std::fs::set_permissions(bin.join("ship"), PermissionsExt::from_mode(0o755)).unwrap();
    let mut bash = Command::new("bash");
    bash.env_clear()
        .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
        .current_dir(&directory);
    bash.args(["-c", script])
        .stdin(Stdio::null())
        .output()
        .unwrap();
    record.exists()
}

#[test]
fn a_forbidden_command_is_seen_wherever_it_is() {
    assert_all(SEEN, "Forbidden");
    assert_all(
        "git -C . --no-pager -c a=b push\nsudo -u me git push\nzsh -fc 'git push'\n$x; git push",
        "Forbidden",
    );
}

#[test]
fn what_might_be_a_forbidden_command_is_asked_about() {
    assert_all(SUSPECTED, "Prompt");
    assert_all(
        "git -c alias.p=push p\ngit -C $dir status\ngit \"$x\" . push\nsudo -s\nfind $x",
        "Prompt",
    );
}

#[test]
fn bash_agrees_with_the_tables() {
    assert!(!ships("ship other; echo ship it"));
    let idle: Vec<_> = scripts(SEEN)
        .chain(scripts(SUSPECTED))
        .filter(|script| !ships(script))
        .collect();
    assert!(idle.is_empty(), "{idle:#?}");
}

#[test]
fn only_what_is_understood_and_allowed_is_harmless() {
    assert_all(HARMLESS, "Harmless");
    assert_all(UNMATCHED, "Unmatched");
    assert!(matches!(
        Rules::default().judge(&argv(&["bash", "-c", "ls; ("])),
        Judgement::Unmatched
    ));
}

#[test]
fn what_does_not_parse_is_asked_about() {
    assert_all(MALFORMED, "Prompt");
    for script in scripts(MALFORMED) {
        let output = Command::new("bash")
            .env_clear()
            .args(["-n", "-c", &script])
            .output()
            .unwrap();
        assert!(!output.status.success(), "bash accepts {script}");
    }
}

#[test]
fn nested_cases_and_long_lists_are_read() {
    let cases = "case a in a) ".repeat(30) + "git push" + &"; esac".repeat(30);
    assert_eq!(verdict(&cases), "Forbidden");
    for link in ["ls && ", "ls | ", "! "] {
        assert_eq!(
            verdict(&(link.repeat(50_000) + "git push")),
            "Forbidden",
            "{link}"
        );
    }
}

#[test]
fn the_reason_is_one_escaped_line() {
    let judgement = load(RULES).unwrap().judge(&argv(&["/x/ship", "it", "now"]));
    let Judgement::Restricted {
        why,
        origin,
        required: false,
        ..
    } = judgement
    else {
        panic!("{judgement:?}")
    };
    assert_eq!(why, r"`ship it` is forbidden: ask\x0afirst");
    assert_eq!(origin.to_string(), "test.rules:2");
}

#[test]
fn a_file_cannot_weaken_a_requirement() {
    let mut rules = load(RULES).unwrap();
    rules.require(
        vec![argv(&["cargo"]), argv(&["test"])],
        Decision::PromptUser,
        None,
        Origin::BuiltIn("test"),
    );
    for script in ["cargo test", "/x/cargo test", "cargo $x", "$x"] {
        let judgement = rules.judge(&argv(&["sh", "-c", script]));
        assert!(
            matches!(
                judgement,
                Judgement::Restricted {
                    decision: Decision::PromptUser,
                    required: true,
                    ..
                }
            ),
            "{script}"
        );
    }
}

#[test]
fn large_scripts_are_read() {
    let body = "let x = `${f((a[0]))}`; // it's $(git push)\n".repeat(7000);
    assert_eq!(verdict(&format!("cat >out <<'E'\n{body}E\n")), "Unmatched");
    assert_eq!(
        verdict(&("echo \"${x}\" $(pwd)\n".repeat(3000) + "git push")),
        "Forbidden"
    );
    assert_eq!(verdict("ls 99999999999999999999>/dev/null"), "Unmatched");
}

#[test]
fn a_script_over_a_limit_is_asked_about() {
    for piece in [
        "( ",
        "(",
        "$(",
        "$((",
        "${x:-",
        "\"$(",
        "a=(",
        "{ ",
        "if ",
        "case x in x) ",
        "(case x in esac) ((",
        "eval ",
        "env -i ",
    ] {
        assert_eq!(verdict(&piece.repeat(2000)), "Prompt", "{piece}");
    }
    assert_eq!(verdict(&"#".repeat(2 << 20)), "Prompt");
    let deepest =
        "$(".repeat(28) + &"if ".repeat(32) + "ls" + &"; then :; fi".repeat(32) + &")".repeat(28);
    assert_eq!(verdict(&deepest), "Prompt");
}

/// No piece names a program but the stub, `echo` and `cat`, or a path outside the test's directory.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "ship it", "ship it", ";ship it;", "$(ship it)", "\nship it\n", "echo ", "echo ", " ", "\n", ";", "|",
    "(", ")", "$(", "$((", "))", "${x:-", "}", "{ ", "`", "'", "\"", "$'", "\\", "#", "cat <<E", "\nE\n",
    "<<''", "<(", ">", "2", "x=", "[[ ", " ]]", "$[", "]", "case x in ", "x)", ";;", "esac", "if ", "eval ",
    "é", "$", "!",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 3000, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn whatever_makes_bash_run_the_command_is_restricted(pieces in prop::collection::vec(select(PIECES), 0..9)) {
        let script = pieces.concat();
        let is_restricted = matches!(&*verdict(&script), "Prompt" | "Forbidden");
        prop_assert!(is_restricted || !script.contains("ship") || !ships(&script), "{script:?}");
    }
}
