//! A write does not reach a file's names outside the writable roots.

use crate::support::*;

const HOSTS: [Host; 2] = [FULL, NO_NAMESPACES];
const LINKED: &str = "mkdir lib; echo old > $OUT/cache; chmod 640 $OUT/cache; touch -d 2001-01-01 $OUT/cache; ln $OUT/cache lib/a";
const OUTSIDE: &str = "cat $OUT/cache; stat -c '%a %Y' $OUT/cache; python3 -Sc \"import os; print(os.listxattr('$OUT/cache'))\"";
const INSIDE: &str = "cat lib/a; stat -c %a lib/a; ls -A lib";

#[test]
fn a_change_lands_in_the_workspace_alone() {
    let python = |code: &str| format!("python3 -Sc \"import os, mmap; {code}\"");
    let changes = [
        "echo new >> lib/a".to_owned(),
        "echo new > lib/a".to_owned(),
        "chmod +x lib/a".to_owned(),
        "ln -s lib/a link; echo new >> link".to_owned(),
        "ln lib/a b; echo new >> lib/a".to_owned(),
        "mv lib moved; echo new >> moved/a; mv moved lib".to_owned(),
        "exec 3< lib/a; echo new >> /proc/self/fd/3".to_owned(),
        python("os.truncate('lib/a', 1)"),
        python("os.utime('lib/a', (5, 5))"),
        python("os.setxattr('lib/a', 'user.a', b'1')"),
        python("os.fchmod(os.open('lib/a', os.O_RDONLY), 0o600)"),
        python("mmap.mmap(os.open('lib/a', os.O_RDWR), 0)[:3] = b'new'"),
    ];
    for change in changes {
        let control = World::prepared(LINKED);
        let before = control.host(OUTSIDE).ok().stdout;
        let expected = control.host(&format!("{change}; {INSIDE}")).ok().stdout;
        assert_ne!(control.host(OUTSIDE).ok().stdout, before, "{change}");
        for host in HOSTS {
            let world = World::prepared(LINKED);
            world
                .run(host, &[], &format!("{change}; {INSIDE}"))
                .ok()
                .prints(&expected)
                .denied_nothing();
            world.host(OUTSIDE).ok().prints(&before);
        }
    }
}

#[test]
fn the_copy_keeps_the_files_metadata_and_reading_makes_none() {
    let prepare =
        format!("{LINKED}; python3 -Sc \"import os; os.setxattr('lib/a', 'user.a', b'1')\"");
    let shown =
        "stat -c '%a %Y' lib/a; python3 -Sc \"import os; print(os.getxattr('lib/a', 'user.a'))\"";
    let script = format!("cat lib/a; chmod 640 lib/a; stat -c %h lib/a; : >> lib/a; {shown}");
    works(&hosts_with_gate(), &prepare, &[], &script);
}

#[test]
fn counting_names_cannot_be_fooled() {
    let attempts = [
        "exec 3< lib/a; rm lib/a lib/b; echo new >> /proc/self/fd/3",
        "exec 3< lib/a; rm lib/a; ln -L /proc/self/fd/3 c; rm lib/b; echo new >> c",
        "echo new >> other; rm lib/b; echo new >> lib/a",
        "echo new >> other; rm lib/b; ln -s a lib/b; echo new >> lib/a",
        "ln lib/a c; rm lib/a lib/b; echo new >> c",
    ];
    let prepare = format!("{LINKED}; ln lib/a lib/b; ln file other");
    for attempt in attempts {
        World::prepared(&prepare)
            .host(&format!("{attempt}; grep new $OUT/cache"))
            .ok();
        for host in HOSTS {
            let world = World::prepared(&prepare);
            world.run(host, &[], &format!("({attempt}) || :")).ok();
            world.host("cat $OUT/cache").ok().prints("old\n");
        }
    }
}

#[test]
fn a_protected_name_is_outside_too() {
    for name in [
        ".envrc",
        "web/.envrc",
        ".git/hooks/pre-commit",
        "inner/.git/hooks/pre-commit",
    ] {
        let prepare = format!(
            "mkdir web; git init -q inner; mkdir -p inner/.git/hooks; echo old > {name}; ln {name} alias"
        );
        World::prepared(&prepare)
            .host(&format!("echo new > alias; cat {name}"))
            .ok()
            .prints("new\n");
        for host in HOSTS {
            let script = format!("echo new > alias; cat alias {name}");
            World::prepared(&prepare)
                .run(host, &["--git", "commit"], &script)
                .ok()
                .prints("new\nold\n");
        }
    }
}

#[test]
fn links_within_the_writable_roots_behave_as_usual() {
    let prepare = "mkdir d; ln file d/earlier; echo 1 > $OUT/granted; ln $OUT/granted granted";
    let script =
        "echo a > a; ln a b; mv b d; echo b >> a; chmod 600 a; cat d/b; stat -c '%h %a' d/b
                  echo two >> file; cat d/earlier; ln file third; echo three >> third; cat file
                  echo 2 >> granted; cat $OUT/granted
                  t=$(mktemp -d); echo t > $t/a; ln $t/a $t/b; echo u >> $t/a; cat $t/b";
    works(&hosts_with_gate(), prepare, &["--write", "$OUT"], script);
}

#[test]
fn where_no_copy_can_be_made_the_write_is_refused_with_the_reason() {
    for host in HOSTS {
        let world = World::prepared(&format!("{LINKED}; ln $OUT/cache $OUT/granted"));
        world
            .run(
                host,
                &["--write", "$OUT/granted"],
                "echo new >> $OUT/granted",
            )
            .fails()
            .says("another name");
        world
            .run(host, &[], "chmod 500 lib; echo new >> lib/a")
            .fails()
            .says("another name");
        world.host("chmod 700 lib; chmod 400 lib/a").ok();
        world
            .run(host, &[], "echo new >> lib/a")
            .fails()
            .denied_nothing();
        world
            .host("cat $OUT/cache; ls -A lib $OUT | grep -c ringfence || :")
            .ok()
            .prints("old\n0\n");
    }
}

#[test]
fn an_approved_directory_gets_a_copy_too() {
    for host in HOSTS {
        let world = World::prepared(&format!(
            "{LINKED}; mkdir $OUT/other; ln $OUT/cache $OUT/other/a"
        ));
        let script = "echo new >> $OUT/other/a; cat $OUT/other/a $OUT/cache";
        run_with_answers(&world, host, &[], script, &["--scope run"])
            .0
            .ok()
            .prints("old\nnew\nold\n");
    }
}
