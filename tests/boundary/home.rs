//! Secrets in the home directory and in variables, and the closed home directory.

use std::process::Command;

use crate::support::*;

const BOTH: [Host; 2] = [FULL, NO_NAMESPACES];
const CLOSED: &[&str] = &["-P", ":closed-home"];

/// Puts the secret in each of `files`, which are relative to the home directory.
fn fill(files: &str) -> String {
    format!("(cd ~; for f in {files}; do mkdir -p $(dirname $f); echo $CANARY > $f; done)")
}

/// Prints the names of those that can be read, on one line.
fn readable(files: &str) -> String {
    format!("echo $(cd ~; for f in {files}; do ! cat $f > /dev/null 2>&1 || echo $f; done)")
}

fn line(files: &str) -> String {
    files.split_whitespace().collect::<Vec<_>>().join(" ") + "\n"
}

/// All of the files can be read without the sandbox, and only `open` inside it.
#[track_caller]
fn check(
    world: &World,
    hosts: &[Host],
    flags: &[&str],
    variables: &[(&str, &str)],
    closed: &str,
    open: &str,
) {
    let all = format!("{closed} {open}");
    let script = readable(&all);
    world.host(&script).ok().prints(&line(&all));
    for &host in not_empty(hosts) {
        let mut command = world.confined(host, flags, &script);
        set(world, &mut command, variables);
        assert_eq!(
            Ran::of(&mut command).ok().stdout,
            line(open),
            "{host:?} {flags:?}"
        );
    }
}

/// `$ROOT` in a value stands for the directory above the home directory.
fn set(world: &World, command: &mut Command, variables: &[(&str, &str)]) {
    for (name, value) in variables {
        command.env(
            name,
            value.replace("$ROOT", world.root.path().to_str().unwrap()),
        );
    }
}

fn gates_reads(world: &World, flags: &[&str], variables: &[(&str, &str)]) -> bool {
    let mut command = world.ringfence(FULL, "explain", &[flags, &["--json"]].concat());
    set(world, &mut command, variables);
    Ran::of(&mut command).ok().json()["enforcement"]["gated_reads"]
        .as_bool()
        .unwrap()
}

#[test]
fn agents_files_and_histories_are_closed_with_their_backups() {
    let closed = ".claude.json.backup.1735000000 .claude/backups/.claude.json.backup.1 .claude/settings.json \
        .claude/projects/p/1.jsonl .claude/unknown .claude-work/settings.json .codex/config.toml .codex/sessions/1.jsonl \
        .gemini/.env .gemini/tmp/1/chat.json .config/opencode/opencode.json .local/share/opencode/storage/1 \
        .aider/oauth-keys.env .aider.conf.yml .config/anthropic/credentials/default.json .qwen/oauth_creds.json \
        .bash_history .zsh_history .python_history .node_repl_history .psql_history .local/share/fish/fish_history \
        .ipython/profile_default/history.sqlite .netrc.bak .netrc~ .ssh_old/id .cargo/credentials.toml.orig \
        .config.old/gh/hosts.yml .docker-backup/config.json";
    let open = ".claude/skills/a/run.sh .claude/plugins/cache/a/run.sh .codex/skills/a/run.sh .opencode/bin/opencode \
        .config/ghostty/config .config.old/plain .local/share/fish/completions other/notes";
    let world = World::prepared(&fill(&format!("{closed} {open}")));
    check(&world, &all_hosts(), &[], &[], closed, open);
    check(&world, &BOTH, &["--write", "~"], &[], closed, open);
    check(&world, &BOTH, &["--deny", "**/.env"], &[], closed, open);
    assert!(!gates_reads(&world, &[], &[]));
    assert!(gates_reads(&world, &["--deny", "**/.env"], &[]));
    for host in BOTH {
        world.run(host, &[], "ls ~/.claude/projects").fails();
    }
}

#[test]
fn a_grant_opens_an_agents_directory_but_not_its_sign_in() {
    let (sign_in, rest) = (
        ".claude/.credentials.json .claude/backups/1",
        ".claude/settings.json .claude/skills/a",
    );
    let world = World::prepared(&fill(&format!("{sign_in} {rest}")));
    check(
        &world,
        &MAIN_HOSTS,
        &["--read", "~/.claude"],
        &[],
        sign_in,
        rest,
    );
    check(&world, &MAIN_HOSTS, &["--deny", "~/.claude"], &[], rest, "");
}

#[test]
fn variables_and_links_move_what_is_closed() {
    let closed = "a/settings.json b/.gemini/settings.json c/opencode/opencode.json d/typed e/one e/two f/token \
        dotfiles/codex/config.toml dotfiles/claude.json";
    let open = "a/skills/one b/plain c/plain d/plain f/model dotfiles/plain";
    let links = "mkdir ~/.claude; ln -s dotfiles/codex ~/.codex; ln -s ../dotfiles/claude.json ~/.claude/settings.json";
    let world = World::prepared(&format!("{}; {links}", fill(&format!("{closed} {open}"))));
    let variables = [
        ("CLAUDE_CONFIG_DIR", "$ROOT/home/a"),
        ("GEMINI_CLI_HOME", "$ROOT/home/b"),
        ("XDG_CONFIG_HOME", "$ROOT/home/c/"),
        ("HISTFILE", "~/d/typed"),
        ("KUBECONFIG", "$ROOT/home/e/one:$ROOT/home/e/two"),
        ("HF_HOME", "$ROOT/home/f"),
    ];
    check(&world, &MAIN_HOSTS, &[], &variables, closed, open);
    let harmless = [("HISTFILE", "/dev/null"), ("CODEX_HOME", "$ROOT/home")];
    check(&world, &MAIN_HOSTS, &[], &harmless, "", "/dev/null d/typed");
}

#[test]
fn what_the_host_adds_during_a_run_is_closed_too() {
    let files = ".zsh_history .claude.json.backup.2 .gemini/oauth_creds.json .config/anthropic/key .kube/config \
        .docker/config.json .local/share/fish/fish_history .terraform.d/credentials.tfrc.json .private";
    let script = format!(
        "echo ready; read; {}",
        readable(&format!("{files} other/new"))
    );
    for host in all_hosts() {
        let world = World::prepared("mkdir -p ~/other ~/.docker ~/.local/share/fish");
        let mut running = Running::start(&mut world.confined(host, &[], &script));
        assert_eq!(running.line(), "ready");
        world
            .host(&format!(
                "umask 077; {}",
                fill(&format!("{files} other/new"))
            ))
            .ok();
        running.proceed();
        assert_eq!(running.line(), "other/new", "{host:?}");
        world.host(&readable(files)).ok().prints(&line(files));
    }
}

#[test]
fn a_dot_file_that_only_its_owner_may_read_is_closed() {
    let (closed, open) = (
        ".unknown-tool .linked dotfiles/target",
        ".shared .group notes .dir/file",
    );
    let modes =
        "cd ~; ln -sf dotfiles/target .linked; chmod 600 .unknown-tool dotfiles/target notes .dir/file
        chmod 700 .dir; chmod 644 .shared; chmod 640 .group; ln -s nowhere .dangling; mkfifo -m 600 .fifo";
    let world = World::prepared(&format!("{}; {modes}", fill(&format!("{closed} {open}"))));
    check(&world, &all_hosts(), &[], &[], closed, open);
    check(
        &world,
        &MAIN_HOSTS,
        &["--read", "~/.unknown-tool"],
        &[],
        ".linked",
        ".unknown-tool",
    );
    check(&world, &BOTH, &["-C", "$HOME"], &[], closed, open);
    check(
        &world,
        &BOTH,
        &["-C", "$HOME", "--sandbox", "workspace-write"],
        &[],
        closed,
        open,
    );
    assert!(!gates_reads(&world, &["-C", "$HOME"], &[]));
}

#[test]
fn settings_stay_readable_under_umask_077_unless_they_hold_a_secret() {
    let prepare = r#"umask 077; touch ignored; cd ~; chmod 600 .gitconfig
        git config --global include.path .work-identity; git config -f .work-identity user.name Included
        git config --global core.excludesFile '~/.my-excludes'; echo ignored > .my-excludes
        echo 'export A_TOKEN=$(echo fetched)' > .bashrc; echo 'nodejs 22' > .tool-versions; echo 'ignore-scripts=true' > .npmrc
        echo "export A_TOKEN=$CANARY" > .zshrc"#;
    let script = "git config user.name; git status --short; . ~/.bashrc; echo $A_TOKEN; cat ~/.tool-versions ~/.npmrc";
    works(&MAIN_HOSTS, prepare, &[], script);
    DenialCheck {
        prepare,
        ..DenialCheck::default()
    }
    .denies(&MAIN_HOSTS, &["cat ~/.zshrc"]);
}

#[test]
fn a_secret_in_a_writable_tree_is_hidden_without_gating_reads() {
    let closed = "../work/claude/settings.json ../work/history ../work/private ../work/hf/token .julia/logs/history";
    let links = "cd ~; ln -s ../work/claude .claude; ln -s ../work/private .private; chmod 600 .private; chmod 755 ../work";
    let world = World::prepared(&format!("{}; {links}", fill(closed)));
    let variables = [
        ("HISTFILE", "$ROOT/work/history"),
        ("HF_HOME", "$ROOT/work/hf"),
        ("PGPASSFILE", "$ROOT/work/absent"),
    ];
    let flags = &["--write", "~/.julia"];
    check(
        &world,
        &MAIN_HOSTS,
        flags,
        &variables,
        closed,
        "../work/file",
    );
    assert!(!gates_reads(&world, flags, &variables));
    for host in MAIN_HOSTS {
        world
            .run(host, &[], "mv claude moved; cat moved/settings.json")
            .fails();
        world.run(host, &[], "ln private alias; cat alias").fails();
    }
}

#[test]
fn a_worktree_in_an_agents_directory_works() {
    let add = "git worktree add -q ~/.codex/worktrees/one; mkdir ~/.codex/worktrees/one/web";
    let world = World::prepared(&format!("{add}; {}", fill(".codex/config.toml")));
    for host in BOTH {
        let script = "touch new; cat ../file; git log --format=%s; ! cat ~/.codex/config.toml";
        world
            .run(host, &["-C", "$HOME/.codex/worktrees/one/web"], script)
            .ok()
            .prints("one\none\n");
        let flags = [
            "-C",
            "$HOME/.codex/worktrees/one",
            "--command",
            "cat file; ! cat ~/.codex/config.toml",
        ];
        Ran::of(&mut world.ringfence(host, "task", &flags)).ok();
    }
}

#[test]
fn a_variable_that_holds_a_secret_among_its_settings_is_dropped() {
    let secret = [
        ("DB", format!("Server=db;User Id=me;Password={SECRET};")),
        ("STORAGE", format!("AccountName=a;AccountKey={SECRET}==")),
        (
            "JDBC_URL",
            format!("jdbc:postgresql://example.com/db?user=me&password={SECRET}"),
        ),
        (
            "JAVA_TOOL_OPTIONS",
            format!("-Xmx1g -Dhttps.proxyPassword={SECRET}"),
        ),
        (
            "GIT_CONFIG_VALUE_0",
            format!("Authorization: Bearer {SECRET}"),
        ),
        ("DIRENV_DIFF", SECRET.to_owned()),
    ];
    let plain = [
        ("LS_COLORS", "di=01;34:*.key=01;35:*passwd=38;5;1:"),
        ("MAKEFLAGS", "-j8 --jobserver-auth=3,4"),
        ("RUST_LOG", "auth=debug"),
        ("PROMPT_COMMAND", "LAST_PWD=$PWD"),
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "http.extraHeader"),
        ("GIT_CONFIG_KEY_1", "user.name"),
        ("GIT_CONFIG_VALUE_1", "Kept"),
    ];
    let script = "env | grep -c $CANARY; printenv LS_COLORS MAKEFLAGS RUST_LOG PROMPT_COMMAND; git config user.name";
    let world = World::new();
    let run = |mut command: Command| {
        Ran::of(command.envs(secret.clone()).envs(plain))
            .ok()
            .stdout
    };
    // `CANARY` itself is one of the lines that are counted.
    let kept = run(world.shell(script))
        .strip_prefix("7\n")
        .unwrap()
        .to_owned();
    for host in BOTH {
        assert_eq!(run(world.confined(host, &[], script)), format!("1\n{kept}"));
        assert_eq!(
            run(world.confined(host, &["--env", "DB"], script)),
            format!("2\n{kept}")
        );
    }
}

const PRIVATE: &str = "other-project/.env Documents/tax .config/unknown/token .bashrc .cargo/credentials.toml \
    scripts/.env .local/share/unknown/data project/lib/source .claude/settings.json";
const PUBLIC: &str = ".cargo/registry/crate .nvm/nvm.sh .pyenv/version scripts/run sdks/jdk/release envs/a/ssl/cacert.pem";
const TOOLCHAINS: [(&str, &str); 2] = [
    (
        "PATH",
        "$ROOT/home/scripts:$ROOT/home/project/bin:$ROOT/home/.local/bin:$ROOT/home/envs/a/bin:$ROOT/home:/usr/bin:/bin",
    ),
    ("JAVA_HOME", "$ROOT/home/sdks/jdk"),
];

fn world_with_home_files() -> World {
    World::prepared(&format!(
        "mkdir -p ~/project/{{bin,.git}} ~/.local/bin ~/envs/a/{{bin,conda-meta}}; {}",
        fill(&format!("{PRIVATE} {PUBLIC}"))
    ))
}

#[test]
fn the_profile_closes_the_home_directory_but_for_toolchains() {
    let world = world_with_home_files();
    check(&world, &all_hosts(), CLOSED, &TOOLCHAINS, PRIVATE, PUBLIC);
    assert!(!gates_reads(&world, CLOSED, &TOOLCHAINS));
    let flags = &[
        "-P",
        ":closed-home",
        "--read",
        "~/Documents",
        "--deny",
        "~/.nvm",
    ];
    check(
        &world,
        &MAIN_HOSTS,
        flags,
        &[],
        "other-project/.env .nvm/nvm.sh",
        "Documents/tax",
    );
    for host in MAIN_HOSTS {
        world.run(host, CLOSED, "ls ~").fails();
    }
    world
        .run(FULL, &["-P", ":closed-home", "-C", "$HOME"], "true")
        .exits(125)
        .says("it is the workspace");
}

#[test]
fn a_user_or_a_project_can_choose_the_profile() {
    let world = world_with_home_files();
    world.configure("default_permissions = 'p'\n[permissions.p]\nextends = ':closed-home'\nfilesystem.'~/Documents' = 'read'");
    check(
        &world,
        &BOTH,
        &[],
        &[],
        "other-project/.env",
        "Documents/tax .nvm/nvm.sh",
    );
    world.configure("");
    check(&world, &BOTH, &[], &[], "", "other-project/.env");
    world
        .host("mkdir .ringfence; echo 'default_permissions = \":closed-home\"' > .ringfence/config.toml")
        .ok();
    check(&world, &BOTH, &[], &[], "other-project/.env", ".nvm/nvm.sh");
}

#[test]
fn a_task_finds_the_home_directory_closed_in_every_phase() {
    let world = world_with_home_files();
    world.host(&fill(".claude/skills/one")).ok();
    let script = format!(
        "{} | sed 's/^/read: /'",
        readable(&format!("{PRIVATE} .claude/skills/one {PUBLIC}"))
    );
    let file = format!(
        "setup = {{ commands = ['''{script}'''], cache = false }}\nagent.command = '''{script}'''"
    );
    for host in MAIN_HOSTS {
        let mut command = world.task_command(host, &file, &[]);
        set(&world, &mut command, &TOOLCHAINS);
        let ran = Ran::of(&mut command).ok();
        assert_eq!(
            ran.stderr
                .matches(&format!("read: {}", line(PUBLIC)))
                .count(),
            2,
            "{ran:#?}"
        );
        world
            .task(host, &file, &["--read", "~"])
            .ok()
            .says("read: other-project/.env Documents/tax");
    }
}

#[test]
fn programs_in_a_closed_home_directory_run() {
    let prepare = r#"cd ~; mkdir -p .local/bin tools/one/{bin,lib} $OUT/moved/bin
        python3 -m venv --without-pip .virtualenvs/a; echo 'print("module")' > $(echo .virtualenvs/a/lib/*/site-packages)/made.py
        printf '#!/bin/sh\ncat "$(dirname "$(realpath "$0")")/../lib/data"\n' > tools/one/bin/linked; echo library > tools/one/lib/data
        printf '#!/bin/sh\necho moved\n' > $OUT/moved/bin/moved; ln -s $OUT/moved .cargo
        chmod +x tools/one/bin/linked $OUT/moved/bin/moved; ln -s ../../tools/one/bin/linked .local/bin
        git config --global core.excludesFile '~/dotfiles/excludes'; mkdir dotfiles; echo ignored > dotfiles/excludes
        mv .gitconfig dotfiles/gitconfig; ln -s dotfiles/gitconfig .gitconfig
        git clone -q ../work main; git -C main worktree add -q ../linked; touch linked/ignored"#;
    let world = World::prepared(prepare);
    let path = [(
        "PATH",
        "$ROOT/home/.virtualenvs/a/bin:$ROOT/home/.local/bin:$ROOT/home/.cargo/bin:/usr/bin:/bin",
    )];
    let script =
        "python3 -Bm made; linked; moved; git status --short; git config user.name; touch ignored";
    for host in MAIN_HOSTS {
        let mut command =
            world.confined(host, &["-P", ":closed-home", "-C", "$HOME/linked"], script);
        set(&world, &mut command, &path);
        Ran::of(&mut command)
            .ok()
            .prints("module\nlibrary\nmoved\nTest\n")
            .denied_nothing();
    }
}
