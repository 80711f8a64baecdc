//! Completions and man pages, in the programs that read them.

use crate::support::*;

#[test]
fn bash_completes_subcommands_flags_and_values() {
    let world = World::new();
    let complete = |line: &str| {
        let script = format!(
            "source <($RINGFENCE completions bash); COMP_WORDS=(ringfence {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             $(complete -p ringfence | grep -oP -- '-F \\K\\S+') ringfence \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"
             echo ${{COMPREPLY[*]}}"
        );
        world.host(&script).ok()
    };
    complete("doc").prints("doctor\n");
    complete("run --allow-h").prints("--allow-host\n");
    complete("run --without ''").prints("namespaces gate\n");
    complete("score-reviewer --j").prints("--json\n");
    complete("cache clear --a").prints("--all\n");
    for line in ["''", "help ''"] {
        let offered = complete(line).stdout;
        assert!(
            offered.contains("explain") && !offered.contains("__"),
            "{offered}"
        );
    }
}

#[test]
fn fish_and_zsh_load_their_completions() {
    let world = World::new();
    let fish = "fish -N -c '$RINGFENCE completions fish | source; complete -C \"ringfence run --allow-h\"' | cut -f1";
    world.host(fish).ok().prints("--allow-host\n");
    let zsh = "$RINGFENCE completions zsh > _ringfence; zsh -n _ringfence
               zsh -fc 'fpath+=($PWD); autoload compinit; compinit -uD; echo $_comps[ringfence]'";
    world.host(zsh).ok().prints("_ringfence\n");
}

#[test]
fn each_subcommand_has_a_page_with_its_flags_and_examples() {
    let world = World::prepared("$RINGFENCE man $OUT/man/man1");
    let pages = world.host("ls $OUT/man/man1").ok().stdout;
    assert!(
        pages.contains("ringfence-cache-clear.1") && !pages.contains("__"),
        "{pages}"
    );
    world.host("mandoc -Tlint -Werror $OUT/man/man1/*").ok();
    let page = |name| {
        world
            .host(&format!("MANWIDTH=200 man -M $OUT/man {name}"))
            .ok()
            .stdout
    };
    let run = page("ringfence run");
    for text in [
        "--allow-host",
        "EXAMPLES\n",
        "  ringfence run --git commit --deny '**/.env' -- bash\n",
        "NOTES\n",
    ] {
        assert!(run.contains(text), "no {text:?} in {run}");
    }
    assert!(page("ringfence").contains("ringfence-doctor(1)") && !page("ringfence").contains("__"));
    world
        .host("$RINGFENCE man file")
        .exits(125)
        .says("cannot write the pages");
}
