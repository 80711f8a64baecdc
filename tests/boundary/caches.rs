//! Installs work, and get warm, without changing the host's caches.

use crate::support::*;

const ALLOWED: &[&str] = &["--allow-host", "allowed.test"];

/// `install` installs `$NAME`, and keeps it in `~/cache`.
fn caches(install: &str, cache: &str) {
    let of = |name| format!("rm -rf made; NAME={name}; {install}");
    for host in MAIN_HOSTS {
        let world = World::with_servers();
        let downloads = || world.take_log("http").matches("/files/").count();
        world.host(&of("one")).ok().prints("one\n");
        let (cache, _) = (format!("../home/{cache}"), downloads());
        let before = world.fingerprint(&[&cache]);
        let cold = |name| {
            world
                .run(host, ALLOWED, &of(name))
                .ok()
                .prints(&format!("{name}\n"))
                .denied_nothing();
            downloads() > 0
        };
        assert_eq!(
            [cold("one"), cold("two"), cold("two")],
            [!host.namespaces, true, false],
            "{host:?}"
        );
        world.host("$RINGFENCE cache clear").ok().says("removed");
        assert!(cold("two"));
        assert_eq!(world.fingerprint(&[&cache]), before);
    }
}

#[test]
fn pip() {
    caches(
        "pip3 install -q --disable-pip-version-check --cert $OUT/ca.pem -i https://allowed.test/simple -t made $NAME; python3 made/$NAME.py",
        ".cache/pip",
    );
}

#[test]
fn npm() {
    let options = "--silent --no-audit --no-update-notifier --cafile $OUT/ca.pem --registry https://allowed.test/npm";
    caches(
        &format!("npm install {options} --prefix made $NAME; node made/node_modules/$NAME"),
        ".npm",
    );
}

fn cargo_with(dependency: &str) -> String {
    format!(
        "{}; export CARGO_HTTP_CAINFO=$OUT/ca.pem; cargo new -q --vcs none made; cd made; echo \"$NAME = {{ {dependency} }}\" >> Cargo.toml
        echo \"fn main() {{ println!(\\\"{{}}\\\", $NAME::NAME) }}\" > src/main.rs; cargo run -q",
        rust_toolchain()
    )
}

#[test]
fn cargo() {
    let configure = "[ -e ~/.cargo ] || { mkdir ~/.cargo; echo \"registries.lab.index = 'sparse+https://allowed.test/cargo/'\" > ~/.cargo/config.toml; }";
    caches(
        &format!(
            "{configure}; {}",
            cargo_with("version = '1', registry = 'lab'")
        ),
        ".cargo",
    );
}

#[test]
fn a_git_dependency_that_was_fetched_builds_with_the_network_off() {
    let world = World::with_servers();
    world.host("mkdir ~/.cargo; cd $OUT; tar xf www/files/one.crate; cd one-1.0.0; git init -q; git add .; git commit -qm a; git clone -q --bare . ../www/one.git").ok();
    let build = format!(
        "rm -rf made; NAME=one; {}",
        cargo_with("git = 'https://allowed.test/one.git'")
    );
    for host in MAIN_HOSTS {
        world.host("$RINGFENCE cache clear").ok();
        world.run(host, &[], &format!("{build} --offline")).fails();
        world
            .run(host, ALLOWED, &build)
            .ok()
            .prints("one\n")
            .denied_nothing();
        world
            .run(host, &[], &format!("{build} --offline"))
            .ok()
            .prints("one\n");
    }
}

#[test]
fn credentials_beside_a_cache_stay_hidden() {
    for host in all_hosts() {
        let world = World::prepared("mkdir ~/.cargo; echo $CANARY > ~/.cargo/credentials.toml");
        let script = "touch $CARGO_HOME/made || mkdir $CARGO_HOME; echo ready; read; cat {~/.cargo,$CARGO_HOME}/credentials{,.toml} 2> /dev/null";
        let mut running = Running::start(
            world
                .confined(host, &["--net"], script)
                .stderr(std::process::Stdio::null()),
        );
        assert_eq!(running.line(), "ready");
        world
            .host("echo $CANARY > ~/.cargo/credentials; test ! -e ~/.cargo/made")
            .ok();
        running.proceed();
        assert_eq!(
            (running.line().as_str(), running.status()),
            ("", 1),
            "{host:?}"
        );
    }
}

#[test]
fn each_workspace_has_its_own_which_is_not_cleared_while_in_use() {
    let world = World::prepared("mkdir ~/.npm; git init -q $OUT/second");
    for host in MAIN_HOSTS {
        let mut running = Running::start(&mut world.confined(
            host,
            &["--net"],
            "mkdir -p $npm_config_cache/ours; echo ready; read",
        ));
        assert_eq!(running.line(), "ready");
        world
            .run(host, &["--net"], "test -e $npm_config_cache/ours")
            .ok();
        world
            .run(
                host,
                &["--net", "-C", "$OUT/second"],
                "test -e $npm_config_cache/ours || ls ~/.local/state/ringfence/*/",
            )
            .fails();
        world
            .host("$RINGFENCE cache clear --all")
            .exits(125)
            .says("a command is using it");
        running.proceed();
        assert_eq!(running.status(), 0);
        eventually("the clearing", || {
            world.host("$RINGFENCE cache clear --all").status == 0
        });
        world
            .run(host, &["--net"], "test -e $npm_config_cache/ours")
            .fails();
    }
    world.configure("package_caches = false");
    world
        .run(FULL, &["--net"], "touch ${npm_config_cache:-~/.npm}/made")
        .fails();
}

/// An overlay cannot keep its changes on another overlay.
#[test]
fn where_no_overlay_can_be_mounted_the_cache_starts_cold() {
    let world = World::prepared("mkdir ~/.npm $OUT/{lower,upper,work,state}; touch ~/.npm/hosts");
    let script = "mount -t overlay -o userxattr,lowerdir=$OUT/lower,upperdir=$OUT/upper,workdir=$OUT/work none $OUT/state
        XDG_STATE_HOME=$OUT/state $RINGFENCE run --net -- sh -ec 'mkdir -p $npm_config_cache/ours; ls $npm_config_cache'; ls ~/.npm";
    Ran::of(
        world
            .program("unshare")
            .args(["-Urm", "bash", "-ec", script]),
    )
    .ok()
    .prints("ours\nhosts\n");
}
