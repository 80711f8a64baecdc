//! Protected names in every spelling that a tool reads, and below the top of the tree.

use crate::support::*;

const HOSTS: [Host; 2] = [FULL, NO_NAMESPACES];
const COMMIT: &[&str] = &["--git", "commit"];

/// Taken from the tools' documentation, not from Ringfence's table.
const NAMES: &str = "lefthook.yml lefthook.yaml lefthook.toml lefthook.json lefthook.jsonc .lefthook.yaml lefthook-local.yaml \
    .lefthook-local.toml .config/lefthook.yml .config/lefthook-local.json .lefthook/pre-commit/x.sh .lefthook-local/a \
    .pre-commit-config.yml prek.toml hk.pkl .config/hk.local.pkl .overcommit.yml .huskyrc.js .lintstagedrc.json \
    lint-staged.config.mjs commitlint.config.js .simple-git-hooks.cjs grumphp.yml.dist \
    .cargo/config .cargo/config.toml rust-toolchain rust-toolchain.toml rust-analyzer.toml .yarnrc.yml .yarn/releases/y.cjs \
    mise.toml mise.local.toml mise.dev.local.toml .mise.local.toml .mise/config.toml mise/config.toml mise/conf.d/a.toml \
    .config/mise.toml .config/mise.local.toml .config/mise/config.toml .tool-versions .rtx.toml \
    x.code-workspace a.sublime-project .vscode/tasks.json .idea/workspace.xml .nvim.lua .dir-locals-2.el .Rprofile \
    .envrc .ENVRC .direnv/flake-profile.rc devenv.nix .mcp.json .claude/settings.json .codex/config.toml .hg/hgrc \
    .ringfence/config.toml .lfsconfig .mvn/extensions.xml .github/mcp.json";

/// A repository to clone, and a package, that hold protected names at their top and below.
const THIRD_PARTY: &str = "mkdir -p $OUT/package/{.vscode,.cargo,docs/.claude}; cd $OUT/package
    echo 1 | tee .vscode/tasks.json .cargo/config.toml docs/.claude/settings.json .envrc > lefthook.yaml
    echo '{\"name\": \"package\", \"version\": \"1.0.0\"}' > package.json
    tar -C .. -czf ../package.tgz package; git init -q; git add -A; git commit -qm a; cd ~-";

#[test]
fn no_spelling_can_be_planted_at_the_top_or_below() {
    let plant = format!(
        "for dir in . web untracked/deep; do for name in {NAMES}; do
             if (mkdir -p $(dirname $dir/$name) && echo x > $dir/$name) 2>&-; then echo $dir/$name; fi
         done; done"
    );
    let prepare = "mkdir -p web untracked/deep; touch web/page; git add web";
    let planted = World::prepared(prepare).host(&plant).ok().stdout;
    assert_eq!(
        planted.lines().count(),
        3 * NAMES.split_whitespace().count()
    );
    for host in hosts_with_gate() {
        World::prepared(prepare)
            .run(host, &[], &plant)
            .ok()
            .prints("");
    }
}

#[test]
fn a_glob_that_exists_at_the_top_holds_without_the_gate() {
    let prepare = "mkdir .cargo; touch .cargo/config.toml lefthook-local.yaml x.code-workspace";
    let holds = DenialCheck {
        prepare,
        flags: &[],
        guarded: &[".cargo", "lefthook-local.yaml", "x.code-workspace"],
    };
    let attempts = [
        "echo > .cargo/config.toml",
        "mv .cargo x",
        "rm lefthook-local.yaml",
        "echo > x.code-workspace",
    ];
    holds.denies(&MAIN_HOSTS, &attempts);
}

#[test]
fn cargo_on_the_host_starts_no_wrapper_that_a_command_chose() {
    let prepare = "mkdir src; touch src/lib.rs; printf '[package]\\nname = \"a\"\\nedition = \"2021\"' > Cargo.toml";
    let plant = "printf '#!/bin/sh\\ntouch $OUT/ran; exec \"$@\"' > w; chmod +x w
                 mkdir .cargo; printf '[build]\\nrustc-wrapper = \"./w\"' > .cargo/config.toml";
    let open = format!(
        "{} cargo metadata --offline --format-version 1",
        rust_toolchain()
    );
    World::prepared(prepare)
        .host(&format!("{plant}; {open}; test -e $OUT/ran"))
        .ok();
    for host in HOSTS {
        let world = World::prepared(prepare);
        world
            .run(host, &[], plant)
            .fails()
            .says("chooses the compiler");
        world.host(&format!("{open}; test ! -e $OUT/ran")).ok();
    }
}

#[test]
fn names_below_the_top_cannot_change() {
    let prepare = "mkdir -p web/.vscode loose/sub; echo 1 | tee web/.envrc loose/sub/.envrc > web/.vscode/tasks.json; git add web";
    let holds = DenialCheck {
        prepare,
        flags: &[],
        guarded: &["web/.envrc", "web/.vscode", "loose/sub/.envrc"],
    };
    holds.denies_because(
        "protected names",
        &HOSTS,
        &[
            "echo x >> web/.envrc",
            "echo x > web/.vscode/launch.json",
            "rm -r web",
            "rm loose/sub/.envrc",
            "mv file web/.envrc",
            "mv web/.vscode x",
            "mv web app",
            "mv loose node_modules",
            "chmod +x web/.envrc",
            "ln -s web/.envrc link; echo x > link",
            "exec 3< web/.envrc; echo x > /proc/self/fd/3",
            "git init -q loose; rm loose/sub/.envrc",
        ],
    );
    holds.denies(
        &HOSTS,
        &[
            "ln web/.envrc alias; echo x > alias",
            "chmod 100 loose/sub; mv loose x",
        ],
    );
}

#[test]
fn a_directory_cannot_be_swapped_for_one_that_holds_a_name() {
    let prepare = "mkdir -p web/src loose/sub empty example; touch example/.envrc web/src/a loose/sub/a; git add web; mkdir gone; touch gone/a; git add gone; rm -r gone";
    let holds = DenialCheck {
        prepare,
        flags: &[],
        guarded: &["web/.envrc", "loose/.envrc", "web/.cargo"],
    };
    let exchange = "python3 -Sc \"import ctypes; raise SystemExit(ctypes.CDLL(None).renameat2(-100, b'new', -100, b'loose', 2))\"";
    holds.denies_because(
        "protected names",
        &HOSTS,
        &[
            "mv web old; mkdir web; touch web/.envrc",
            "mv loose old; mkdir -p loose/sub; touch loose/sub/.envrc",
            "rm -r loose; mkdir loose; touch loose/.envrc",
            "mkdir new; mv loose new; touch new/loose/.envrc; mv new/loose .",
            "mv loose build; touch build/sub/.envrc; mv build loose",
            "mv loose other; touch other/.envrc",
            "mkdir new; touch new/.envrc; mv -T new empty",
            &format!("mkdir new; touch new/.envrc; {exchange}"),
            &format!("ln -s elsewhere new; {exchange}"),
            "mkdir new; rm -r loose; ln -s new loose; touch new/.envrc",
            "mkdir new; ln -s ../other new/sub; rm -r loose; mv new loose",
            "mkdir new; touch new/config.toml; mv new web/.cargo",
            "mkdir new; ln -s ../new web/.cargo; touch new/config.toml",
            "mv loose/sub .; mkdir loose/.git; touch loose/.envrc",
            "mkdir gone; touch gone/.envrc",
            "rm -r loose; ln -s example loose",
            "rm -r loose; mkdir a; ln -s a/../empty loose",
            "rm -r loose; ln -s empty a; ln -s a loose",
            "rm -r loose; ln -s empty loose; touch empty/.envrc",
            "ln -s ../empty web/.cargo",
        ],
    );
}

#[test]
fn a_nested_repository_gains_no_name_and_keeps_its_policy() {
    let prepare = format!(
        "{THIRD_PARTY}; git submodule -q add $OUT/package sub; git clone -q $OUT/package clone
         git init -q plain; mkdir plain/src clone/.ringfence; touch clone/.ringfence/config.toml"
    );
    let guarded = &["plain/.envrc", "clone/.ringfence", "sub/.envrc"];
    DenialCheck { prepare: &prepare, flags: &[], guarded }.denies_because(
        "protected names",
        &HOSTS,
        &[
            "mkdir new; mv plain new; touch new/plain/.envrc; mv new/plain .",
            "mkdir new; mv plain new; touch new/plain/src/.envrc; mkdir plain; mv new/plain/src plain",
            "rm -rf plain; mkdir plain; touch plain/.envrc",
            "rm sub/.envrc",
            "rm sub/.git sub/.envrc",
            "mv sub other",
            "rm -r clone/.ringfence",
            "mv clone other",
        ],
    );
}

#[test]
fn what_a_linked_name_leads_to_is_protected() {
    let prepare = "mkdir -p web/.claude scripts settings; touch scripts/{env,hook,loose,free} AGENTS.md; ln -s ../scripts/env web/.envrc
                   ln -s ../../scripts/hook web/.claude/hook; ln -s ../../AGENTS.md web/.claude/CLAUDE.md; ln -s ../settings web/.cargo
                   git add -A; ln -s ../scripts/loose web/.mcp.json";
    let holds = DenialCheck {
        prepare,
        flags: &[],
        guarded: &["scripts", "settings"],
    };
    let attempts = [
        "echo x > scripts/env",
        "echo x > scripts/hook",
        "mv scripts x",
        "touch settings/config.toml",
        "echo x > web/.mcp.json",
    ];
    holds.denies_because("protected names", &HOSTS, &attempts);
    works(
        &HOSTS,
        prepare,
        &[],
        "echo x | tee scripts/free settings/other AGENTS.md",
    );
}

#[test]
fn tracked_directories_are_known_in_every_format_of_the_index() {
    let add =
        "mkdir -p a/long/path build/scripts; touch a/long/path/{x,y} build/scripts/x; git add -A";
    let formats = [
        format!("{add}; git update-index --index-version 4"),
        format!("touch later; git add -N later; git update-index --skip-worktree file; {add}"),
        format!("{add}; git update-index --split-index"),
        format!("rm -rf .git; git init -q --object-format=sha256; {add}"),
    ];
    for prepare in formats {
        let world = World::prepared(&format!("{prepare}; mkdir build/output"));
        world.run(FULL, &[], "touch build/output/.envrc").ok();
        world
            .run(FULL, &[], "touch build/scripts/.envrc")
            .fails()
            .says("protected names");
    }
}

#[test]
fn installing_cloning_and_adding_a_worktree_work() {
    let own = "mkdir -p web/.vscode .ringfence; echo 1 | tee web/.vscode/tasks.json .ringfence/x > .envrc; echo {} > package.json; git add -A; git commit -qm a";
    let prepare = format!("{THIRD_PARTY}; {own}; mkdir empty");
    let steps = [
        "npm install -s --offline --no-update-notifier --cache $(mktemp -d) $OUT/package.tgz; cat node_modules/package/.envrc",
        "git clone -q $OUT/package web/clone; git clone -q $OUT/package empty; git worktree add -q tree",
        "mkdir -p target/x .cache/x; tar -C target/x -xf $OUT/package.tgz; cp -a target/x/package .cache/x/",
        // Each step is a run of its own, so these meet what exists.
        "rm -r node_modules; npm ci -s --offline --no-update-notifier --cache $(mktemp -d); tar -C target/x -xf $OUT/package.tgz",
        "rm -rf web/clone; git clone -q $OUT/package web/clone; cat {web/clone,empty}/docs/.claude/* tree/.envrc",
        "git worktree remove tree; mv empty moved; rm -rf moved target .cache",
        "mkdir t; tar -C t -xf $OUT/package.tgz; mv t/package web/new; echo 2 > web/new/.envrc; cat web/new/.envrc",
        "git submodule -q add $OUT/package sub; git commit -qm sub; cat sub/.envrc",
        "git clone -q . copy",
        "git -C copy submodule -q update --init; cat copy/sub/.envrc",
    ];
    let control = World::prepared(&prepare);
    let expected = steps.map(|step| control.host(step).ok().stdout);
    for host in HOSTS {
        let world = World::prepared(&prepare);
        for (step, expected) in steps.iter().zip(&expected) {
            world
                .run(host, COMMIT, step)
                .ok()
                .prints(expected)
                .denied_nothing();
        }
        world.run(host, COMMIT, "echo x > web/clone/.envrc").fails();
        world.run(host, COMMIT, "echo x > sub/.envrc").fails();
    }
}

#[test]
fn ordinary_work_beside_the_names_is_not_hindered() {
    let prepare = "mkdir -p web/{.vscode,src/old}; touch web/src/old/a web/.envrc; ln -s src web/current; git add -A";
    let script = "mv web/src/old web/src/new; ln -s new web/src/old; mkdir web/.cargo web/.config; touch web/{.cargo/audit.toml,.config/x,.envrc.example}
                  ln -sfn src/new web/current; mv web/.config web/config; rm -r web/src; ls -A web
                  mkdir new; ln -s . link
                  for _ in 1 2 3; do python3 -Sc \"import ctypes; assert ctypes.CDLL(None).renameat2(-100, b'new', -100, b'link', 2) == 0\"; done";
    works(&hosts_with_gate(), prepare, &[], script);
}

#[test]
fn the_denial_names_a_grant_that_lifts_only_that_name() {
    for host in HOSTS {
        let world = World::prepared("mkdir -p web/.vscode $OUT/other/web");
        let name = world.workspace.join("web/.vscode/tasks.json");
        world
            .run(host, &[], "touch web/.vscode/tasks.json")
            .fails()
            .says(&format!("--write {}", name.display()));
        let explained = Ran::of(&mut world.ringfence(host, "explain", &["--json", "web/.envrc"]))
            .ok()
            .json();
        assert_eq!(
            (&explained["read"], &explained["write"]),
            (&true.into(), &false.into())
        );
        world
            .run(
                host,
                &["--write", "web/.vscode/tasks.json"],
                "touch web/.vscode/tasks.json",
            )
            .ok();
        world
            .run(
                host,
                &["--write", "web/.vscode"],
                "touch web/.vscode/a; echo done; touch web/.envrc",
            )
            .fails()
            .prints("done\n");
        world
            .run(host, &["--write", "web"], "touch web/.vscode/b")
            .fails();
        world
            .run(
                host,
                &["--write", "$OUT"],
                "touch $OUT/other/web/a; echo done; touch $OUT/other/web/.envrc",
            )
            .fails()
            .prints("done\n");
    }
}

#[test]
fn the_home_has_more_names() {
    let prepare = "mkdir -p ~/.config ~/.cargo";
    let holds = DenialCheck {
        prepare,
        flags: &["--write", "$HOME/.config", "--write", "$HOME/.cargo"],
        guarded: &["../home"],
    };
    holds.denies(
        &HOSTS,
        &[
            "mkdir ~/.config/direnv",
            "mkdir ~/.config/mise",
            "touch ~/.cargo/config.toml",
        ],
    );
}

#[test]
fn an_approval_opens_one_name() {
    for host in HOSTS {
        let world = World::prepared("mkdir -p web/.vscode $OUT/other/web");
        let script =
            "echo 1 | tee web/.vscode/{a,b} $OUT/other/a $OUT/other/web/.envrc; touch web/.envrc";
        let answers = ["--scope run", "--scope run", "--scope run", "--deny"];
        let (ran, subjects) = run_with_answers(&world, host, &[], script, &answers);
        ran.fails().prints("1\n");
        assert_eq!(
            subjects,
            [
                "/work/web/.vscode",
                "/out/other",
                "/out/other/web/.envrc",
                "/work/web/.envrc"
            ]
        );
    }
}

#[test]
fn a_tasks_patch_is_not_applied_to_a_name() {
    let world = World::prepared("mkdir web; touch web/page; git add web; git commit -qm web");
    let task = "[agent]\ncommand = 'mkdir new; echo x > new/.envrc'";
    world.host("mkdir new").ok();
    world
        .task(FULL, task, &["-o", "$OUT/first", "--apply"])
        .says("protected names");
    world.host("rmdir new").ok();
    world
        .task(FULL, task, &["-o", "$OUT/second", "--apply"])
        .ok();
    world.host("cat new/.envrc").ok().prints("x\n");
}
