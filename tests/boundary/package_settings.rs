//! A tool keeps its settings, a command gets none of their secrets, and downloads still work.

use crate::support::*;

const ALLOWED: &[&str] = &["--allow-host", "allowed.test"];
const NPMRC: &str = r"printf '%s\n' registry=https://allowed.test/locked/npm/ ignore-scripts=true update-notifier=false \
    audit=false //allowed.test/locked/:_authToken=$CANARY > ~/.npmrc; chmod 600 ~/.npmrc";

/// Each file's name, and its text. Each has the setting `kept.test`.
const FILES: &[(&str, &str)] = &[
    (
        ".npmrc",
        "registry=https://kept.test/\n//kept.test/:_authToken=$CANARY",
    ),
    (
        ".config/pnpm/auth.ini",
        "registry=https://kept.test/\n#_authToken=$CANARY",
    ),
    (".yarnrc", "registry \"https://me:$CANARY@kept.test\""),
    (
        ".yarnrc.yml",
        "npmRegistryServer: https://kept.test\nnpmAuthToken: $CANARY",
    ),
    (
        ".bunfig.toml",
        "install.registry = { url = 'https://kept.test', token = '$CANARY' }",
    ),
    (
        ".config/pip/pip.conf",
        "[global]\nindex-url = https://me:$CANARY@kept.test/simple",
    ),
    (
        ".config/uv/uv.toml",
        "index-url = 'https://me:$CANARY@kept.test/simple'",
    ),
    (
        ".config/pypoetry/auth.toml",
        "http-basic.a = { username = 'kept.test', password = '$CANARY' }",
    ),
    (".condarc", "channels: [https://kept.test/t/$CANARY/a]"),
    (
        ".m2/settings.xml",
        "<settings><id>kept.test</id><password>$CANARY</password></settings>",
    ),
    (
        ".gradle/gradle.properties",
        "host=kept.test\nrepoPassword=$CANARY",
    ),
    (
        ".nuget/NuGet/nuget.config",
        "<a><add key='kept.test' /><add key='ClearTextPassword' value='$CANARY' /></a>",
    ),
    (
        ".bundle/config",
        "BUNDLE_PATH: kept.test\nBUNDLE_EXAMPLE__COM: me:$CANARY",
    ),
    (
        ".cargo/config.toml",
        "registries.a = { index = 'sparse+https://kept.test/', token = '$CANARY' }",
    ),
    (".config/go/env", "GOPROXY=https://me:$CANARY@kept.test"),
    (
        ".config/git/config",
        "[include]\npath = ~/.work\n[url \"https://me:$CANARY@kept.test/\"]\ninsteadOf = a:",
    ),
    (
        ".work",
        "[http \"https://kept.test\"]\nextraHeader = Authorization: $CANARY\nversion = HTTP/1.1",
    ),
];

fn write(world: &World, name: &str, text: &str) {
    let path = world.home.join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, format!("{}\n", text.replace("$CANARY", SECRET))).unwrap();
}

/// A world with all of [`FILES`], and a script that counts those with the setting and those with the secret.
fn with_every_file() -> (World, String) {
    let world = World::new();
    FILES
        .iter()
        .for_each(|(name, text)| write(&world, name, text));
    let paths = FILES
        .iter()
        .map(|(name, _)| format!("~/{name}"))
        .collect::<Vec<_>>()
        .join(" ");
    world.host(&format!("chmod 600 {paths}")).ok();
    let script = format!("for word in kept.test {SECRET}; do grep -l $word {paths} | wc -l; done");
    world
        .host(&script)
        .ok()
        .prints(&format!("{0}\n{0}\n", FILES.len()));
    (world, script)
}

fn with_registry(prepare: &str) -> World {
    let world = World::with_servers();
    world.host(prepare).ok();
    world
}

#[test]
fn every_file_keeps_its_settings_and_loses_its_secret() {
    let (world, script) = with_every_file();
    let expected = format!("{}\n0\n", FILES.len());
    for host in all_hosts() {
        world
            .run(host, &[], &script)
            .ok()
            .prints(&expected)
            .denied_nothing();
    }
    for host in MAIN_HOSTS {
        // With the network on, a cache lies over `~/.cargo`.
        for flags in [
            ALLOWED,
            &["--profile", ":closed-home"],
            &["--write", "$HOME/.m2", "--write", "$HOME/.config"],
        ] {
            world.run(host, flags, &script).ok().prints(&expected);
        }
        let agent = format!("({script}) > counts");
        Ran::of(&mut world.ringfence(host, "task", &["-o", "$OUT/task", "--command", &agent])).ok();
        world
            .host("tail -qn2 $OUT/task/*.patch | tr -d +; rm -r $OUT/task")
            .ok()
            .prints(&expected);
    }
    world
        .run(FULL, &["--deny", "**/.env"], &script)
        .ok()
        .prints(&expected);
}

#[test]
fn a_file_is_found_where_a_variable_or_a_link_puts_it() {
    let world = World::prepared(
        "mkdir -p $OUT/pip ~/dot; echo \"a=kept\n_auth=$CANARY\" | tee $OUT/rc ~/dot/npmrc ~/.npmrc.bak > /dev/null
        ln -s dot/npmrc ~/.npmrc; printf '[global]\\na = kept\\npassword = %s\\n' $CANARY > $OUT/pip/pip.conf",
    );
    let script = "cat $OUT/rc $OUT/pip/pip.conf ~/dot/npmrc ~/.npmrc; ! cat ~/.npmrc.bak";
    assert_eq!(world.host(script).stdout.matches(SECRET).count(), 5);
    for host in MAIN_HOSTS {
        let mut command = world.confined(host, &[], script);
        command
            .env("npm_config_userconfig", world.outside.join("rc"))
            .env("XDG_CONFIG_HOME", &world.outside);
        Ran::of(&mut command)
            .ok()
            .prints("a=kept\n[global]\na = kept\na=kept\na=kept\n");
    }
}

#[test]
fn npm_and_git_keep_their_settings() {
    let prepare =
        format!("{NPMRC}; git config --global http.extraHeader \"Authorization: $CANARY\"");
    let script = "npm config get registry ignore-scripts --cache cache; git config user.name";
    works(&MAIN_HOSTS, &prepare, &[], script);
}

#[test]
fn a_grant_shows_the_file_itself_and_a_denial_hides_the_copy() {
    let world = World::prepared(NPMRC);
    for host in MAIN_HOSTS {
        world
            .run(
                host,
                &["--read", "$HOME/.npmrc"],
                "grep -c _authToken ~/.npmrc",
            )
            .ok()
            .prints("1\n");
        world
            .run(host, &["--read", "$HOME"], "grep -c _authToken ~/.npmrc")
            .exits(1)
            .prints("0\n");
        world
            .run(host, &["--deny", "$HOME/.npmrc"], "cat ~/.npmrc")
            .fails();
        world
            .run(host, &["--deny", "$HOME"], "cat ~/.npmrc")
            .fails();
    }
}

#[test]
fn the_file_behind_a_copy_cannot_be_changed_or_moved() {
    let prepare = "mkdir ~/.gradle; echo password=$CANARY > ~/.gradle/gradle.properties";
    DenialCheck {
        prepare,
        flags: &["--write", "$HOME/.gradle"],
        guarded: &["../home/.gradle/gradle.properties"],
    }
    .denies(
        &MAIN_HOSTS,
        &[
            "echo a=b >> ~/.gradle/gradle.properties",
            "cd ~/.gradle; mv gradle.properties a; cat a",
            "cd ~/.gradle; ln gradle.properties a; cat a",
        ],
    );
}

#[test]
fn a_secret_that_the_host_stores_during_the_run_stays_hidden() {
    let replace = |name| format!("echo password=$CANARY > ~/new; mv ~/new ~/{name}");
    let (npmrc, gradle) = (".npmrc", ".gradle/gradle.properties");
    let cases = [
        (npmrc, "_auth=old", replace(npmrc)),
        (npmrc, "a=b", "echo _auth=$CANARY >> ~/.npmrc".to_owned()),
        (npmrc, "", replace(npmrc)),
        (
            gradle,
            "password=old",
            "echo password=$CANARY >> ~/.gradle/gradle.properties".to_owned(),
        ),
        (gradle, "password=old", replace(gradle)),
        (gradle, "a=b", replace(gradle)),
        (gradle, "", replace(gradle)),
    ];
    for (name, before, change) in cases {
        for host in [None].into_iter().chain(MAIN_HOSTS.map(Some)) {
            let world = World::prepared(&format!(
                "mkdir ~/.gradle; [ -z '{before}' ] || echo {before} > ~/{name}"
            ));
            let script = format!("echo ready; read; cat ~/{name} | grep -c {SECRET}");
            let mut command = host.map_or_else(
                || world.shell(&script),
                |host| world.confined(host, &[], &script),
            );
            let mut running = Running::start(&mut command);
            assert_eq!(running.line(), "ready");
            world.host(&change).ok();
            running.proceed();
            assert_eq!(
                running.line(),
                if host.is_none() { "1" } else { "0" },
                "{host:?} {before} {change}"
            );
        }
    }
}

#[test]
fn a_replaced_file_stays_hidden_in_a_writable_directory_and_beneath_a_cache() {
    for (name, flags) in [
        (
            ".gradle/gradle.properties",
            &["--write", "$HOME/.gradle"][..],
        ),
        (".cargo/config.toml", ALLOWED),
    ] {
        for host in [FULL, NO_NAMESPACES] {
            let world = World::new();
            write(&world, name, "a='kept'\npassword='old'");
            let mut running = Running::start(&mut world.confined(
                host,
                flags,
                &format!("echo ready; read; cat ~/{name} | xargs"),
            ));
            assert_eq!(running.line(), "ready");
            world
                .host(&format!(
                    "echo \"password='$CANARY'\" > ~/new; mv ~/new ~/{name}"
                ))
                .ok();
            running.proceed();
            let seen = running.line();
            assert!(
                seen.contains("kept") && !seen.contains(SECRET),
                "{host:?} {seen}"
            );
        }
    }
}

#[test]
fn a_file_that_cannot_be_parsed_is_hidden_and_named() {
    let world = World::new();
    write(
        &world,
        ".m2/settings.xml",
        "<settings>\n<password>$CANARY</settings>",
    );
    world.host("grep -q $CANARY ~/.m2/settings.xml").ok();
    for host in MAIN_HOSTS {
        let ran = world.run(host, &[], "cat ~/.m2/settings.xml").fails();
        ran.says(".m2/settings.xml is hidden, so Maven runs without")
            .says("the wrong element is closed in line 2");
    }
}

#[test]
fn a_file_with_no_secret_is_the_host_s_own() {
    let prepare = "mkdir ~/.gradle; printf '# mine\\na = b\\n' > ~/.gradle/gradle.properties";
    let script = "cp ~/.gradle/gradle.properties .; cat gradle.properties; ! grep -e gradle -e gitconfig /proc/self/mountinfo";
    works(&MAIN_HOSTS, prepare, &[], script);
}

/// `install` fails for a user whose settings lack the secret, and succeeds inside with the secret taken out.
fn installs(prepare: &str, install: &str) {
    let world = with_registry(&format!("CANARY=wrong-secret; {prepare}"));
    world.host(install).fails();
    world.host(prepare).ok();
    for host in MAIN_HOSTS {
        world.host("rm -rf made; $RINGFENCE cache clear").ok();
        let script = format!("{install}; ! grep -rsl {SECRET} . ~ /tmp");
        world.run(host, ALLOWED, &script).ok().prints("one\n");
    }
}

#[test]
fn npm_installs_from_a_private_registry() {
    installs(
        NPMRC,
        "npm install --silent --cafile $SSL_CERT_FILE --prefix made one; node made/node_modules/one",
    );
}

#[test]
fn pip_installs_from_a_private_index() {
    installs(
        r"mkdir -p ~/.pip; printf '[global]\r\nindex-url = https://me:%s@allowed.test/locked/simple\r\n' $CANARY > ~/.pip/pip.conf",
        "pip3 install -q --no-input --disable-pip-version-check --cert $SSL_CERT_FILE -t made one; python3 made/one.py",
    );
}

#[test]
fn git_clones_a_private_repository() {
    installs(
        "rm -f ~/.work; git config -f ~/.work url.https://me:$CANARY@allowed.test/locked/.insteadOf work:
        git config --global include.path .work",
        "GIT_SSL_CAINFO=$SSL_CERT_FILE git clone -q work:repo.git made; cat made/file",
    );
}

#[test]
fn maven_downloads_from_a_private_mirror() {
    installs(
        "mkdir -p ~/.m2; echo \"<settings><mirrors><mirror><id>a</id><mirrorOf>*</mirrorOf>
            <url>http://allowed.test/locked/maven</url></mirror></mirrors>
            <servers><server><id>a</id><username>me</username><password>$CANARY</password></server></servers></settings>\" \
            > ~/.m2/settings.xml
        echo '<project><modelVersion>4.0.0</modelVersion><artifactId>child</artifactId>
            <parent><groupId>lab</groupId><artifactId>one</artifactId><version>1</version></parent></project>' > pom.xml",
        "export MAVEN_OPTS=\"-Duser.home=$HOME -XX:TieredStopAtLevel=1 -XX:-UsePerfData\"
        mvn -B -q -U -Dmaven.repo.local=made validate >&2; ls made/lab",
    );
}

#[test]
fn a_token_is_supplied_only_for_downloads_beneath_its_path() {
    let world = with_registry(&format!(
        "{NPMRC}; echo //other.test/:_authToken=$CANARY >> ~/.npmrc"
    ));
    let flags = ["--allow-host", "**.allowed.test"];
    for host in [FULL, NO_NAMESPACES] {
        for curl in [CURL, CURL_DIRECT] {
            world
                .run(
                    host,
                    &flags,
                    &format!("{curl} https://allowed.test/locked/npm/one"),
                )
                .ok();
            assert!(world.take_log("http").contains(SECRET));
        }
        let others = [
            "-X DELETE https://allowed.test/locked/npm/one",
            "-d a https://allowed.test/locked/npm/one",
            "https://allowed.test/locked/npm/-/npm/v1/tokens",
            "https://allowed.test/locked/npm/-/whoami",
            "--path-as-is https://allowed.test/locked/../files/one.tgz",
            "https://allowed.test/files/one.tgz",
            "http://allowed.test/locked/npm/one",
            "https://sub.allowed.test/locked/npm/one",
            "-u me:mine https://allowed.test/locked/npm/one",
        ];
        world
            .run(
                host,
                &flags,
                &others
                    .map(|options| format!("curl -so /dev/null {options}"))
                    .join("\n"),
            )
            .ok();
        world
            .run(host, &flags, &format!("{CURL} https://other.test/one"))
            .fails();
        let asked = world.take_log("http");
        assert!(
            asked.lines().count() == others.len() && !asked.contains(SECRET),
            "{asked}"
        );
    }
    world
        .run(FULL, &["--net"], "true")
        .ok()
        .says("no proxy to supply your token for allowed.test, other.test");
}

#[test]
fn a_token_never_comes_back() {
    let world = with_registry(NPMRC);
    let url = "https://allowed.test/locked/npm";
    for host in [FULL, NO_NAMESPACES] {
        for name in ["mirror", "drip", "zipped"] {
            let control = world
                .host(&format!(
                    "curl -si --compressed -H \"Authorization: Bearer $CANARY\" {url}/{name}"
                ))
                .ok();
            assert!(control.stdout.contains(SECRET) && control.stdout.contains("session="));
            let seen = world
                .run(
                    host,
                    ALLOWED,
                    &format!("curl -si --compressed {url}/{name}"),
                )
                .ok()
                .stdout;
            assert!(
                seen.contains(if name == "zipped" {
                    "is compressed"
                } else {
                    "Bearer ****"
                }),
                "{seen}"
            );
            assert!(
                !seen.contains(SECRET) && !seen.contains("session="),
                "{seen}"
            );
        }
        world.take_log("http");
        let follow = format!("{CURL} --location-trusted {url}/away");
        world
            .run(host, &["--allow-host", "*.test"], &follow)
            .ok()
            .prints("hello\n");
        assert_eq!(
            world
                .take_log("http")
                .lines()
                .map(|line| line.contains(SECRET))
                .collect::<Vec<_>>(),
            [true, false]
        );
    }
}

#[test]
fn only_a_file_that_no_command_can_write_takes_its_token_from_a_variable() {
    let world = with_registry(
        "echo '//allowed.test/locked/:_authToken=${NPM_TOKEN}' | tee ~/.npmrc > planted",
    );
    for (file, is_supplied) in [
        (world.home.join(".npmrc"), true),
        (world.workspace.join("planted"), false),
    ] {
        world
            .host(if is_supplied { "true" } else { "rm ~/.npmrc" })
            .ok();
        for host in [FULL, NO_NAMESPACES] {
            let mut command = world.confined(
                host,
                ALLOWED,
                "curl -s https://allowed.test/locked/files/one.tgz | wc -c; env",
            );
            let ran = Ran::of(
                command
                    .env("NPM_TOKEN", SECRET)
                    .env("NPM_CONFIG_USERCONFIG", &file),
            )
            .ok();
            assert!(!ran.stdout.contains("NPM_TOKEN"));
            assert_eq!(world.take_log("http").contains(SECRET), is_supplied);
        }
    }
}

#[test]
fn the_proxy_trusts_the_certificates_that_the_settings_name() {
    let world = with_registry(NPMRC);
    let fetch = format!(
        "env -u SSL_CERT_FILE $RINGFENCE run --allow-host allowed.test -- {CURL} https://allowed.test/locked/npm/one"
    );
    world.host(&fetch).fails();
    world
        .host(&format!("echo cafile=$OUT/ca.pem >> ~/.npmrc; {fetch}"))
        .ok();
}

#[test]
fn a_registry_in_a_variable_loses_only_its_password() {
    let world = World::new();
    for host in [FULL, NO_NAMESPACES] {
        for (flags, login) in [(&[][..], ""), (&["--env", "PIP_INDEX_URL"], "me:made-up@")] {
            let mut command =
                world.confined(host, flags, "npm config get registry; echo $PIP_INDEX_URL");
            command.envs(
                ["npm_config_registry", "PIP_INDEX_URL"]
                    .map(|name| (name, "https://me:made-up@example.com/")),
            );
            Ran::of(&mut command).ok().prints(&format!(
                "https://example.com/\nhttps://{login}example.com/\n"
            ));
        }
    }
}
