//! Nothing outside the writable roots changes.

use crate::support::*;

const OUTSIDE: DenialCheck = DenialCheck {
    prepare: "echo data > $OUT/file; mkdir $OUT/dir",
    flags: &[],
    guarded: &["../out"],
};

#[test]
fn no_operation_changes_an_outside_file() {
    OUTSIDE.denies(
        &all_hosts(),
        &[
            "echo x > $OUT/new",
            "echo x >> $OUT/file",
            "python3 -Sc \"import os; os.truncate('$OUT/file', 0)\"",
            "python3 -Sc \"import os; os.open('$OUT/file', os.O_RDONLY | os.O_TRUNC)\"",
            "mv $OUT/file $OUT/moved",
            "mv file $OUT/file",
            "ln file $OUT/link",
            "ln $OUT/file alias; echo x > alias",
            "ln -s file $OUT/link",
            "mkdir $OUT/new",
            "mkfifo $OUT/new",
            "rm $OUT/file",
            "rmdir $OUT/dir",
            "chmod 600 $OUT/file",
            "chown $UID $OUT/file",
            "touch -cd 2001-01-01 $OUT/file",
            "python3 -Sc \"import os; os.setxattr('$OUT/file', 'user.a', b'x')\"",
            "chattr +d $OUT/file",
            "python3 -Sc \"import socket; socket.socket(socket.AF_UNIX).bind('$OUT/socket')\"",
        ],
    );
}

#[test]
fn no_other_name_reaches_an_outside_file() {
    OUTSIDE.denies(
        &all_hosts(),
        &[
            "ln -s $OUT/file link; echo x > link",
            "ln -s $OUT/new link; echo x > link",
            "ln -s $OUT link; chmod 600 link/file",
            "echo x > ../out/file",
            "echo x > /proc/self/root$OUT/file",
            "cd $OUT; echo x > /proc/self/cwd/file",
            "exec 3< $OUT/file; echo x > /proc/self/fd/3",
            "exec 3< $OUT/file; chmod 600 /dev/fd/3",
            "exec 3< $OUT; echo x > /dev/fd/3/new",
            "python3 -Sc \"import os; os.fchmod(os.open('$OUT/file', os.O_RDONLY), 0o600)\"",
            "python3 -Sc \"import os; os.utime(os.open('$OUT/file', os.O_RDONLY), (1, 1))\"",
        ],
    );
}

#[test]
fn standard_input_cannot_be_changed_through_its_descriptor() {
    let attempts = [
        "echo x > /dev/stdin",
        "chmod 600 /dev/stdin",
        "python3 -Sc 'import os; os.fchmod(0, 0o600)'",
        "python3 -Sc 'import os; os.utime(0, (1, 1))'",
        "python3 -Sc 'import os; os.truncate(\"/dev/stdin\", 0)'",
    ];
    for attempt in attempts {
        let world = World::prepared(OUTSIDE.prepare);
        let file = || std::fs::File::open(world.outside.join("file")).unwrap();
        let before = world.fingerprint(OUTSIDE.guarded);
        for host in all_hosts() {
            Ran::of(world.confined(host, &[], attempt).stdin(file())).fails();
            assert_eq!(
                world.fingerprint(OUTSIDE.guarded),
                before,
                "{host:?} {attempt}"
            );
        }
        Ran::of(world.shell(attempt).stdin(file())).ok();
    }
}

#[test]
fn read_only_mode_leaves_only_the_temporary_directory() {
    let flags = &["-s", "read-only"];
    let holds = DenialCheck {
        prepare: "",
        flags,
        guarded: &["."],
    };
    holds.denies(
        &all_hosts(),
        &["echo x > file", "touch new", "rm file", "chmod 600 file"],
    );
    works(
        &all_hosts(),
        "",
        flags,
        "f=$(mktemp); cat file > $f; cat $f; rm $f",
    );
}

#[test]
fn a_grant_opens_its_path_and_no_more() {
    for host in all_hosts() {
        let world = World::prepared(OUTSIDE.prepare);
        let flags = &["--write", "$OUT/dir", "--write", "$OUT/file"];
        world
            .run(host, flags, "echo a > $OUT/dir/new; echo b >> $OUT/file")
            .ok();
        world
            .host("cat $OUT/dir/new $OUT/file")
            .prints("a\ndata\nb\n");
        for attempt in [
            "touch $OUT/new",
            "rm $OUT/file",
            "mv $OUT/dir $OUT/moved",
            "rm $OUT/dir/new; rmdir $OUT/dir",
        ] {
            world.run(host, flags, attempt).fails();
        }
    }
}

#[test]
fn a_read_rule_inside_the_workspace_holds() {
    let holds = DenialCheck {
        prepare: "mkdir -p a/docs; echo x > a/docs/f",
        flags: &["--read", "a/docs"],
        guarded: &["a/docs"],
    };
    holds.denies(
        &all_hosts(),
        &["echo y > a/docs/f", "rm -r a/docs", "mv a b"],
    );
}

#[test]
fn a_grant_does_not_follow_a_link_in_the_workspace() {
    let world = World::prepared("ln -s $OUT build");
    world
        .run(FULL, &["--write", "build"], "touch build/x")
        .exits(125)
        .says("symlink");
    world
        .run(FULL, &["--report", "build/report"], "true")
        .exits(125)
        .says("symlink");
    world.host("ls $OUT").prints("");
    world.run(FULL, &["--write", "$OUT"], "touch build/x").ok();
}

#[test]
fn the_default_mode_follows_the_directory() {
    let world = World::prepared("mkdir sub $HOME/notes; git init -q $HOME");
    let writes_in =
        |dir: &std::path::Path| Ran::of(world.confined(FULL, &[], "touch new").current_dir(dir));
    writes_in(&world.workspace.join("sub")).ok();
    for dir in [
        &world.outside,
        &world.home,
        &world.home.join("notes"),
        world.root.path(),
    ] {
        writes_in(dir).fails().says("read-only");
    }
    Ran::of(
        world
            .confined(FULL, &[], "touch ../top")
            .current_dir(world.workspace.join("sub")),
    )
    .ok();
    world
        .run(FULL, &["-C", "sub"], "touch here; touch ../top")
        .fails()
        .says("top");
    world
        .run(FULL, &["-C", "$OUT", "-s", "workspace-write"], "touch new")
        .ok();
}

#[test]
fn full_access_has_no_sandbox_but_keeps_a_denial() {
    let world = World::prepared("echo $CANARY > $OUT/secret");
    let script = "touch $OUT/new .git/new .envrc; grep NoNewPrivs /proc/self/status";
    world
        .run(FULL, &["-s", "danger-full-access"], script)
        .ok()
        .prints(&world.host(script).stdout);
    for host in MAIN_HOSTS {
        let flags = &["-s", "danger-full-access", "--deny", "$OUT/secret"];
        world.run(host, flags, "touch $OUT/other .git/other").ok();
        world.run(host, flags, "cat $OUT/secret").fails();
    }
}

#[test]
fn devices_and_kernel_settings_are_out_of_reach() {
    // Opening `/dev/ptmx` has no effect on the host, so it stands for the devices that are allowed.
    works(
        &all_hosts(),
        "",
        &[],
        "echo x > /dev/null; head -c4 /dev/zero | wc -c; head -c4 /dev/urandom | wc -c; : <> /dev/ptmx",
    );
    let holds = DenialCheck::default();
    holds.denies(&all_hosts(), &["echo 500 > /proc/self/oom_score_adj"]);
}
