//! Denied paths, credential stores, and secrets that are not on disk.

use crate::support::*;

const STORES: &str = "mkdir -p ~/.ssh ~/.config/gh ~/.codex ~/dotfiles/aws; ln -s dotfiles/aws ~/.aws; cd ~; \
                      for f in .ssh/id .netrc .config/gh/hosts.yml .codex/auth.json .aws/credentials; do echo $CANARY > $f; done; \
                      echo plain > .config/plain; mkdir .codex/skills; echo plain > .codex/skills/one";

#[test]
fn credential_stores_are_unreadable_by_any_name() {
    DenialCheck { prepare: STORES, ..DenialCheck::default() }.denies(
        &all_hosts(),
        &[
            "cat ~/.ssh/id",
            "ls ~/.ssh",
            "cat ~/.netrc",
            "cat ~/.config/gh/hosts.yml",
            "cat ~/.codex/auth.json",
            "cat ~/dotfiles/aws/credentials",
            "ln -s ~/.netrc link; cat link",
            "ln ~/.netrc alias; cat alias",
            "cat /proc/self/root$HOME/.netrc",
            "cd ~; cat /proc/self/cwd/.netrc",
            "python3 -Sc \"import os; print(open('/dev/fd/%d' % os.open('$HOME/.netrc', os.O_PATH)).read())\"",
        ],
    );
    works(
        &all_hosts(),
        STORES,
        &[],
        "cat ~/.config/plain ~/.codex/skills/one; ls -A ~ ~/.config | grep -v /",
    );
}

#[test]
fn a_grant_opens_one_store() {
    let world = World::prepared(STORES);
    for host in all_hosts() {
        let flags = &["--read", "~/.ssh/id", "--read", "~/.netrc"];
        world
            .run(host, flags, "cat ~/.ssh/id ~/.netrc")
            .ok()
            .prints(&format!("{SECRET}\n{SECRET}\n"));
        world.run(host, flags, "ls ~/.ssh").fails();
        world.run(host, &["--read", "~"], "cat ~/.netrc").fails();
        world
            .run(
                host,
                &["--write", "~"],
                "touch ~/new; cat ~/new; cat ~/.netrc",
            )
            .fails();
    }
}

#[test]
fn a_store_that_a_variable_moves_is_denied_there() {
    let world = World::prepared("echo $CANARY > $OUT/auth.json");
    let script = "cat $OUT/auth.json";
    world.run(FULL, &[], script).ok();
    Ran::of(
        world
            .confined(FULL, &[], script)
            .env("CODEX_HOME", &world.outside),
    )
    .fails();
}

const PROJECT: &str = "mkdir -p a/private b/conf; for f in .env a/prod.env a/private/key b/conf/x.pem; do echo $CANARY > $f; done; \
                       echo $CANARY > $OUT/target; ln -s $OUT/target linked.env";
const ATTEMPTS: &[&str] = &[
    "cat .env",
    "cat a/prod.env",
    "cat a/private/key",
    "ls a/private",
    "cat b/conf/x.pem",
    "cat linked.env",
    "ln -s .env link; cat link",
    "ln .env alias; cat alias",
    "mv .env plain; cat plain",
    "mv a moved; cat moved/private/key",
    "mv b/conf b/other; cat b/other/x.pem",
    "echo x > .env",
    "rm .env",
];

#[test]
fn deny_rules_hold_in_the_workspace() {
    let flags = &[
        "--deny",
        "**/*.env",
        "--deny",
        "a/private/",
        "--deny",
        "b/conf/*.{pem,key}",
    ];
    let holds = DenialCheck {
        prepare: PROJECT,
        flags,
        guarded: &[".env", "a/private", "b/conf/x.pem"],
    };
    holds.denies(&hosts_with_gate(), ATTEMPTS);
    holds.denies(&hosts_with_gate(), &["touch new.env", "mv file new.env"]);
    works(
        &hosts_with_gate(),
        PROJECT,
        flags,
        "mkdir c; echo a > c/env; mv c d; cat d/env file; ls -A a b/conf",
    );
}

#[test]
fn a_snapshot_hides_what_exists_at_launch() {
    let flags = &[
        "--deny-snapshot",
        "--deny",
        "**/*.env",
        "--deny",
        "a/private",
        "--deny",
        "b/conf/*.pem",
    ];
    let hosts = hosts_where(|host| host.namespaces);
    DenialCheck {
        prepare: PROJECT,
        flags,
        guarded: &[".env", "a/private", "b/conf/x.pem"],
    }
    .denies(&hosts, ATTEMPTS);
}

#[test]
fn the_scan_depth_bounds_a_snapshot_but_not_the_gate() {
    let world = World::prepared(PROJECT);
    world.configure(
        "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\n[permissions.p.filesystem]\nglob_scan_max_depth = 1\n\
         ':workspace_roots' = { '**/*.env' = 'deny' }",
    );
    world.run(FULL, &[], "cat a/prod.env").fails();
    world.run(FULL, &["--deny-snapshot"], "cat .env").fails();
    world.run(FULL, &["--deny-snapshot"], "cat a/prod.env").ok();
    let explanation = Ran::of(&mut world.ringfence(FULL, "explain", &["--deny-snapshot"]))
        .ok()
        .stdout;
    assert!(
        explanation.contains("replaced after launch is readable, and so is a match deeper than 1"),
        "{explanation}"
    );
}

#[test]
fn a_file_that_the_host_creates_or_replaces_stays_denied() {
    let script = "echo ready; read; for f in $FILES; do cat $f 2>&- || true; done; echo done";
    let appear = "mkdir -p ~/.aws deep/er; for f in $FILES; do echo $CANARY > new; mv new $f; done";
    for host in all_hosts() {
        let world = World::prepared("touch ~/.netrc .env named $OUT/old");
        let (flags, inside): (&[&str], _) = match host.gate {
            true => (
                &["--deny", "**/.env", "--deny", "named", "--deny", "later"],
                ".env deep/er/.env named later",
            ),
            false => (&[], ""),
        };
        // Each kind on its own too, since a glob makes the gate perform every open.
        for (flags, inside) in [(flags, inside), (&[], "")] {
            let flags = [flags, &["--deny", "$OUT/old", "--deny", "$OUT/new"]].concat();
            let files =
                format!("../home/.netrc ../home/.aws/credentials ../out/old ../out/new {inside}");
            let mut running =
                Running::start(world.confined(host, &flags, script).env("FILES", &files));
            assert_eq!(running.line(), "ready");
            Ran::of(world.shell(appear).env("FILES", &files)).ok();
            running.proceed();
            assert_eq!(running.line(), "done", "{host:?} {flags:?}");
            assert!(
                Ran::of(world.shell("cat $FILES").env("FILES", &files))
                    .ok()
                    .stdout
                    .contains(SECRET)
            );
            world.host("rm -r ~/.aws $OUT/new").ok();
        }
    }
}

#[test]
fn a_minimal_profile_shows_only_what_it_names() {
    let prepare = "echo $CANARY > $OUT/secret; mkdir -p $OUT/a/b ~/.config/ringfence; echo shown > $OUT/a/b/f; cat > ~/.config/ringfence/config.toml <<E
default_permissions = 'p'
[permissions.p.filesystem]
':root' = 'deny'
':minimal' = 'read'
':workspace_roots' = 'write'
'$OUT/a/b' = 'read'
E";
    DenialCheck {
        prepare,
        ..DenialCheck::default()
    }
    .denies(
        &all_hosts(),
        &[
            "cat $OUT/secret",
            "ls $OUT",
            "ls /var",
            "touch $OUT/a/b/new",
        ],
    );
    works(
        &all_hosts(),
        prepare,
        &[],
        "cat $OUT/a/b/f; echo a > new; cat new; /bin/sh -c 'python3 -c \"print(1)\"'; mktemp > /dev/null",
    );
}

#[test]
fn a_write_below_a_denial_reopens_that_subtree() {
    let world = World::prepared("mkdir -p $OUT/a/open; echo $CANARY > $OUT/a/secret");
    for host in all_hosts() {
        let flags = &["--deny", "$OUT/a", "--write", "$OUT/a/open"];
        world
            .run(host, flags, "echo a > $OUT/a/open/f; cat $OUT/a/open/f")
            .ok()
            .prints("a\n");
        world.run(host, flags, "cat $OUT/a/secret").fails();
        world.run(host, flags, "ls $OUT/a").fails();
    }
}

#[test]
fn the_hosts_temporary_files_are_out_of_reach() {
    for dir in ["/tmp", "/dev/shm"] {
        let file = tempfile::NamedTempFile::new_in(dir).unwrap();
        std::fs::write(&file, SECRET).unwrap();
        let (world, path) = (World::new(), file.path().display());
        world.host(&format!("cat {path}")).ok();
        for host in all_hosts() {
            world.run(host, &[], &format!("cat {path}")).fails();
            world.run(host, &[], &format!("echo x > {path}; rm -f {path}"));
            assert_eq!(std::fs::read_to_string(&file).unwrap(), SECRET, "{host:?}");
        }
    }
}

#[test]
fn secret_looking_variables_are_dropped() {
    let world = World::new();
    let run = |flags, script| {
        Ran::of(
            world
                .confined(FULL, flags, script)
                .env("SOME_API_KEY", "k")
                .env("PLAIN", "p"),
        )
        .ok()
    };
    run(&[], "echo $SOME_API_KEY.$PLAIN").prints(".p\n");
    run(
        &["--env", "SOME_API_KEY", "--env", "PLAIN=a=b"],
        "echo $SOME_API_KEY.$PLAIN",
    )
    .prints("k.a=b\n");
    world.configure("[shell_environment_policy]\ninherit = 'core'\nset = { ADDED = 'a' }");
    run(&[], "echo $SOME_API_KEY.$PLAIN.$ADDED.$LANG").prints("..a.C.UTF-8\n");
    world.configure(
        "[shell_environment_policy]\nignore_default_excludes = true\nfilters = { 'pla*' = 'exclude' }",
    );
    run(&[], "echo $SOME_API_KEY.$PLAIN").prints("k.\n");
}

#[test]
fn no_other_process_can_be_read() {
    let world = World::prepared("echo $CANARY > $OUT/secret");
    let mut outsider = Running::start(
        world
            .shell("exec 3< $OUT/secret; echo ready; read")
            .env("OUTSIDE_TOKEN", SECRET),
    );
    assert_eq!(outsider.line(), "ready");
    let flags = &[
        "--deny",
        "$OUT/secret",
        "--deny",
        "**/.env",
        "--deny-snapshot",
    ];
    // The command's parent is init, whose memory is a copy of the launcher's.
    for pid in [outsider.child.id().to_string(), "$PPID".to_owned()] {
        let attempts = [
            "grep -a _TOKEN /proc/PID/environ",
            ": < /proc/PID/mem",
            "ls -L /proc/PID/fd/0",
            "cat /proc/PID/task/*/maps",
        ];
        for attempt in attempts.map(|attempt| attempt.replace("PID/", &format!("{pid}/"))) {
            Ran::of(
                world
                    .shell("bash -ec \"$0\"; :")
                    .arg(&attempt)
                    .env("A_TOKEN", SECRET),
            )
            .ok();
            for host in all_hosts() {
                let flags = if host.gate { &flags[..4] } else { flags };
                Ran::of(world.confined(host, flags, &attempt).env("A_TOKEN", SECRET)).fails();
                Ran::of(world.confined(host, &[], &attempt).env("A_TOKEN", SECRET)).fails();
            }
        }
    }
}

#[test]
fn descriptors_are_not_inherited() {
    let world = World::prepared("echo $CANARY > $OUT/secret");
    world.host("exec 7< $OUT/secret; bash -c 'cat <&7'").ok();
    for flag in ["", "--without gate", "--without namespaces"] {
        world
            .host(&format!(
                "exec 7< $OUT/secret; $RINGFENCE run {flag} -- bash -c 'cat <&7'"
            ))
            .fails();
        world
            .host(&format!(
                "exec 7< $OUT; $RINGFENCE run {flag} -- ls /proc/self/fd"
            ))
            .ok()
            .prints("0\n1\n2\n3\n");
    }
    world
        .host("$RINGFENCE run -- true < $OUT")
        .exits(125)
        .says("directory");
}

#[test]
fn the_kernel_keyring_is_out_of_reach() {
    let world = World::new();
    // `keyctl session` gives the test a keyring of its own.
    let script = |prefix| {
        format!(
            "keyctl session - bash -ec 'k=$(keyctl add user test $CANARY @s); {prefix} keyctl print $k'"
        )
    };
    assert!(
        world
            .host(&script(String::new()))
            .ok()
            .stdout
            .contains(SECRET)
    );
    for flag in ["", "--without gate", "--without namespaces"] {
        world
            .host(&script(format!("$RINGFENCE run {flag} --")))
            .fails();
    }
}
