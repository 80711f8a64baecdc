mod requirements;
mod settings;

use std::fs;
use std::path::PathBuf;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use ringfence_base::Context;
use tempfile::TempDir;

use super::*;
use crate::rules::Access::{Deny, Read, Write};
use crate::rules::{Access, Kind};

const SYSTEM: &str = "system/config.toml";
const REQUIREMENTS: &str = "system/requirements.toml";
const USER: &str = "home/.config/ringfence/config.toml";
const PROJECT: &str = "work/.ringfence/config.toml";

/// A machine in a temporary directory. Paths are relative to it, and files spell it `$ROOT`.
struct Machine {
    _dir: TempDir,
    root: PathBuf,
    flags: Flags,
}

impl Machine {
    /// Not in `/tmp`, which the sandbox replaces with its own.
    fn new() -> Self {
        Self::under("/var/tmp")
    }

    fn under(parent: &str) -> Self {
        let dir = tempfile::tempdir_in(parent).unwrap();
        let root = dir.path().canonicalize().unwrap();
        for name in [
            "system",
            "home/.config/ringfence",
            "home/.ssh",
            "work/.git",
            "work/.ringfence",
            "out",
        ] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        Self {
            _dir: dir,
            root,
            flags: Flags::default(),
        }
    }

    fn write(&self, file: &str, toml: &str) -> &Self {
        fs::write(
            self.root.join(file),
            toml.replace("$ROOT", self.root.to_str().unwrap()),
        )
        .unwrap();
        self
    }

    fn resolve(&self) -> Result<Policy, Error> {
        self.sources()?.policy(&[], PolicyVariant::Usual)
    }

    fn sources(&self) -> Result<Sources, Error> {
        let variables = [
            ("HOME", self.root.join("home").into()),
            ("A", "1".into()),
            ("A_TOKEN", "2".into()),
        ];
        let context = Context {
            current_dir: self.root.join("work"),
            variables: variables.map(|(name, value)| (name.into(), value)).into(),
            account_home: None,
            system_dir: self.root.join("system"),
            platform: crate::HOST,
        };
        Sources::load(&self.flags, &context)
    }

    fn policy(&self) -> Policy {
        self.resolve().unwrap_or_else(|error| panic!("{error}"))
    }

    /// What `policy` allows on the host's file, of which a private directory shows nothing.
    fn access_under(&self, policy: &Policy, path: &str) -> Access {
        let rule = policy.rules.verdict(&self.root.join(path));
        if rule.kind == Kind::Private {
            Deny
        } else {
            rule.access
        }
    }

    fn access(&self, path: &str) -> Access {
        self.access_under(&self.policy(), path)
    }

    #[track_caller]
    fn assert_refused(&self, expected: &[&str]) {
        let Err(error) = self.resolve() else {
            panic!("accepted, but expected {expected:?}")
        };
        for part in expected {
            assert!(
                error.to_string().contains(part),
                "expected {part:?} in:\n{error}"
            );
        }
    }
}

/// Chooses a profile that adds `rules`, from the fifth line on, to `:workspace`.
fn profile(rules: &str) -> String {
    format!(
        "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\n[permissions.p.filesystem]\n{rules}"
    )
}

#[test]
fn an_extends_cycle_is_refused_where_it_closes() {
    let machine = Machine::new();
    machine.write(
        USER,
        "default_permissions = 'a'\npermissions.a.extends = 'b'\npermissions.b.extends = 'a'",
    );
    machine.assert_refused(&["leads back to the profile `a`", "config.toml:3"]);
    machine.write(
        USER,
        "default_permissions = 'a'\npermissions.a.extends = 'a'",
    );
    machine.assert_refused(&["leads back to the profile `a`", "config.toml:2"]);
}

#[test]
fn extends_is_followed_sixteen_deep_and_no_further() {
    let chain = |depth: usize| {
        let links: String = (0..depth)
            .map(|n| format!("permissions.p{n}.extends = 'p{}'\n", n + 1))
            .collect();
        format!(
            "default_permissions = 'p0'\n{links}permissions.p{depth}.filesystem.'$ROOT/out' = 'write'"
        )
    };
    let machine = Machine::new();
    assert_eq!(machine.write(USER, &chain(16)).access("out"), Write);
    machine
        .write(USER, &chain(17))
        .assert_refused(&["deeper than the limit of 16", "config.toml:18"]);
}

#[test]
fn a_profile_cannot_extend_full_access_or_an_unknown_name() {
    let machine = Machine::new();
    machine.write(
        USER,
        &profile("").replace(":workspace", ":danger-full-access"),
    );
    machine.assert_refused(&["cannot extend `:danger-full-access`", "config.toml:3"]);
    machine.write(USER, &profile("").replace(":workspace", "base"));
    machine.assert_refused(&["unknown profile `base`", "config.toml:3"]);
}

#[test]
fn a_profile_without_extends_grants_only_what_it_lists() {
    let machine = Machine::new();
    machine.write(
        USER,
        "default_permissions = 'p'\npermissions.p.filesystem.'$ROOT/out' = 'read'",
    );
    assert_eq!(
        ["out", "work", "home"].map(|path| machine.access(path)),
        [Read, Deny, Deny]
    );
}

#[test]
fn a_profile_that_nothing_chooses_is_refused() {
    Machine::new()
        .write(USER, "[permissions.p]")
        .assert_refused(&["none is chosen", "config.toml:1"]);
}

#[test]
fn there_may_be_4096_file_rules_and_no_more() {
    let denials = |count| {
        let rules: String = (0..count)
            .map(|n| format!("'$ROOT/out/{n}' = 'deny'\n"))
            .collect();
        format!("default_permissions = 'p'\n[permissions.p.filesystem]\n{rules}")
    };
    for file in [USER, PROJECT] {
        let machine = Machine::new();
        assert_eq!(machine.write(file, &denials(4096)).access("out/4095"), Deny);
        machine
            .write(file, &denials(4097))
            .assert_refused(&["more than 4096 file rules", "config.toml:4099"]);
    }
}

#[test]
fn workspace_roots_are_held_to_the_rule_limit() {
    let roots: String = (0..4097)
        .map(|n| format!("'$ROOT/out/{n}' = true\n"))
        .collect();
    let machine = Machine::new();
    machine.write(
        PROJECT,
        &format!("default_permissions = 'p'\n[permissions.p.workspace_roots]\n{roots}"),
    );
    machine.assert_refused(&["more than 4096 workspace roots", "config.toml:4099"]);
}

#[test]
fn flags_override_the_users_file_which_overrides_the_systems() {
    let mut machine = Machine::new();
    assert_eq!(
        machine
            .write(SYSTEM, "sandbox_mode = 'read-only'")
            .access("work"),
        Read
    );
    assert_eq!(
        machine
            .write(USER, "sandbox_mode = 'danger-full-access'")
            .access("out"),
        Write
    );
    machine.flags.mode = Some(Mode::WorkspaceWrite);
    assert_eq!(
        ["work", "out"].map(|path| machine.access(path)),
        [Write, Read]
    );
}

#[test]
fn a_named_file_replaces_the_users_but_not_the_systems() {
    let mut machine = Machine::new();
    machine
        .write(SYSTEM, "git_access = 'commit'")
        .write(USER, "sandbox_mode = 'read-only'");
    machine.write("other.toml", "");
    machine.flags.config = Some("../other.toml".into());
    assert_eq!(machine.access("work/.git/index"), Write);
}

#[test]
fn a_profile_in_two_files_is_the_sum_of_both() {
    let machine = Machine::new();
    machine.write(
        SYSTEM,
        &profile("'$ROOT/out/a' = 'write'\n'$ROOT/out/b' = 'write'"),
    );
    machine.write(USER, "permissions.p.filesystem.'$ROOT/out/b' = 'read'");
    assert_eq!(
        ["out/a", "out/b"].map(|path| machine.access(path)),
        [Write, Read]
    );
}

#[test]
fn variables_are_excluded_by_any_layer_and_set_by_the_highest() {
    let mut machine = Machine::new();
    machine.write(
        SYSTEM,
        "[shell_environment_policy]\nexclude = ['a']\nset = { B = 'system', C = 'system' }",
    );
    machine.write(
        USER,
        "[shell_environment_policy]\nexclude = ['H*']\nset = { B = 'user', C = 'user' }",
    );
    machine.flags.variables = vec![("C".into(), Some("flag".into()))];
    let expected = [("B", "user"), ("C", "flag")].map(|(name, value)| (name.into(), value.into()));
    assert_eq!(machine.policy().variables, expected.into());
}

#[test]
fn the_most_specific_path_wins() {
    let machine = Machine::new();
    machine.write(
        USER,
        &profile("'$ROOT/out' = { 'a/b' = 'write', a = 'deny', '.' = 'write' }"),
    );
    assert_eq!(
        ["out/ab", "out/a/f", "out/a/b/f"].map(|path| machine.access(path)),
        [Write, Deny, Write]
    );
}

#[test]
fn on_one_path_deny_beats_write_which_beats_read() {
    let machine = Machine::new();
    for (first, second, winner) in [
        ("deny", "write", Deny),
        ("write", "deny", Deny),
        ("read", "write", Write),
        ("write", "read", Write),
    ] {
        machine.write(
            USER,
            &profile(&format!("'~/a' = '{first}'\n'$ROOT/home/a' = '{second}'")),
        );
        assert_eq!(machine.access("home/a"), winner, "{first}, then {second}");
    }
}

#[test]
fn a_flag_overrides_a_profiles_grant_but_not_its_denial() {
    let mut machine = Machine::new();
    machine.write(
        USER,
        &profile("':workspace_roots' = { a = 'write', b = 'read', c = 'deny' }"),
    );
    machine.flags.read = vec!["a".into()];
    machine.flags.write = vec!["b".into(), "c".into()];
    assert_eq!(
        ["work/a", "work/b", "work/c"].map(|path| machine.access(path)),
        [Read, Write, Deny]
    );
}

#[test]
fn a_deny_glob_beats_an_exact_grant() {
    let machine = Machine::new();
    machine.write(
        USER,
        &profile("':workspace_roots' = { '**/*.env' = 'deny', 'a/b.env' = 'write' }"),
    );
    assert_eq!(
        ["work/a/b.env", "work/a/b"].map(|path| machine.access(path)),
        [Deny, Write]
    );
}

#[test]
fn only_a_grant_that_names_a_guarded_path_opens_it() {
    let machine = Machine::new();
    let guarded = || ["home/.ssh/id", "home/.bashrc"].map(|path| machine.access(path));
    machine.write(USER, &profile("'~' = 'write'"));
    assert_eq!(guarded(), [Deny, Read]);
    machine.write(USER, &profile("'~/.ssh' = 'read'\n'~/.bashrc' = 'write'"));
    assert_eq!(guarded(), [Read, Write]);
}

#[test]
fn no_grant_makes_ringfences_own_files_writable() {
    let machine = Machine::new();
    machine.write(
        USER,
        &profile(&format!(
            "'$ROOT' = {{ '{USER}' = 'write', '{PROJECT}' = 'write' }}"
        )),
    );
    assert_eq!(
        [USER, PROJECT].map(|path| machine.access(path)),
        [Read, Read]
    );
}

#[test]
fn restricting_a_protected_name_keeps_its_other_spellings_protected() {
    for file in [USER, PROJECT] {
        let machine = Machine::new();
        machine.write(
            file,
            &profile("':workspace_roots' = { '.git' = 'deny', '.claude' = 'read' }"),
        );
        assert_eq!(
            ["work/.GIT/config", "work/.Claude"].map(|path| machine.access(path)),
            [Read, Read],
            "{file}"
        );
    }
}

#[test]
fn a_project_cannot_open_a_protected_name_by_another_spelling() {
    let machine = Machine::new();
    machine.write(
        PROJECT,
        &profile("':workspace_roots'.'.GIT/hooks' = 'write'"),
    );
    assert_eq!(machine.access("work/.GIT/hooks/pre-commit"), Read);
}

#[test]
fn a_project_cannot_add_to_the_users_profile() {
    let machine = Machine::new();
    machine
        .write(USER, &profile(""))
        .write(PROJECT, &profile("'$ROOT/out' = 'write'"));
    assert_eq!(machine.access("out"), Read);
}

#[test]
fn a_project_cannot_flood_the_terminal_with_warnings() {
    let machine = Machine::new();
    machine.write(
        PROJECT,
        &format!(
            "sandbox_workspace_write.writable_roots = [{}]",
            "'/a',\n".repeat(50_000)
        ),
    );
    assert_eq!(machine.policy().warnings.len(), 5);
}

#[test]
fn a_mode_over_a_profile_is_an_error_that_names_both_files() {
    let machine = Machine::new();
    machine
        .write(SYSTEM, &profile(""))
        .write(USER, "\nsandbox_mode = 'read-only'");
    machine.assert_refused(&[
        "would replace the profile `p`",
        &format!("{SYSTEM}:1"),
        &format!("{USER}:2"),
    ]);
}

#[test]
fn a_profile_replaces_a_lower_layers_mode_or_profile() {
    let mut machine = Machine::new();
    machine
        .write(SYSTEM, "sandbox_mode = 'read-only'")
        .write(USER, &profile(""));
    assert_eq!(machine.access("work"), Write);
    machine.flags.profile = Some(":read-only".into());
    assert_eq!(machine.access("work"), Read);
}

#[test]
fn the_full_access_flag_over_a_projects_profile_is_an_error() {
    let mut machine = Machine::new();
    machine.flags.mode = Some(Mode::FullAccess);
    machine.write(PROJECT, &profile(""));
    machine.assert_refused(&["--sandbox danger-full-access", &format!("{PROJECT}:1")]);
}

#[test]
fn mode_settings_under_a_profile_are_reported_and_not_applied() {
    let machine = Machine::new();
    machine
        .write(SYSTEM, "sandbox_workspace_write.network_access = true")
        .write(USER, &profile(""));
    let policy = machine.policy();
    assert!(!policy.network.value);
    assert!(policy.warnings[0].contains("does not apply to the profile `p`"));
}

/// `None` with the network off; else which of four hosts can be reached.
fn reachable(machine: &Machine) -> Option<String> {
    let policy = machine.policy();
    let admits = |host: &&str| {
        let to = crate::network::Destination::parse(host, 443).unwrap();
        policy
            .filter
            .as_ref()
            .is_none_or(|filter| filter.admit(&to).is_ok())
    };
    policy.network.value.then(|| {
        ["a", "b", "c", "localhost"]
            .into_iter()
            .filter(admits)
            .collect::<Vec<_>>()
            .join(" ")
    })
}

fn network(settings: &str) -> String {
    profile(&format!("[permissions.p.network]\n{settings}"))
}

#[test]
fn proxy_settings_filter_the_network_but_never_open_it() {
    let mut machine = Machine::new();
    let on = "sandbox_workspace_write.network_access = true";
    for (config, expected) in [
        (
            "features.network_proxy.domains.a = 'allow'".to_owned(),
            None,
        ),
        (network("domains.a = 'allow'"), None),
        (network("enabled = true"), Some("a b c localhost")),
        (network("enabled = true\ndomains = {}"), Some("")),
        (network("enabled = true\nmode = 'limited'"), Some("")),
        (
            network("enabled = true\ndomains = { '*' = 'allow', b = 'deny' }"),
            Some("a c"),
        ),
        (format!("{on}\nfeatures.network_proxy = true"), Some("")),
        (
            format!("{on}\nfeatures.network_proxy = {{ enabled = false, domains.a = 'allow' }}"),
            Some("a b c localhost"),
        ),
        (
            format!(
                "features.network_proxy.domains = {{ a = 'allow', b = 'deny' }}\n{}",
                network("enabled = true\ndomains = { b = 'allow', c = 'allow' }")
            ),
            Some("a c"),
        ),
    ] {
        assert_eq!(
            reachable(machine.write(USER, &config)).as_deref(),
            expected,
            "{config}"
        );
    }
    machine.write(USER, &network("domains = { a = 'allow', b = 'deny' }"));
    machine.flags.allow_hosts = vec!["b".into(), "c".into()];
    assert_eq!(reachable(&machine).as_deref(), Some("a c"));
    machine.flags = Flags {
        network: true,
        deny_hosts: vec!["a".into()],
        ..Flags::default()
    };
    assert_eq!(reachable(machine.write(USER, "")).as_deref(), Some("b c"));
}

#[test]
fn a_project_can_only_narrow_the_filter() {
    let machine = Machine::new();
    machine.write(
        USER,
        &network("enabled = true\ndomains = { a = 'allow', b = 'allow' }"),
    );
    for (project, expected) in [
        (
            "domains = { b = 'allow', c = 'allow', localhost = 'allow' }",
            "b",
        ),
        ("domains.a = 'deny'", "b"),
        ("domains = {}", ""),
        (
            "allow_local_binding = true\ndangerously_allow_all_unix_sockets = true\nallow_upstream_proxy = false",
            "a b",
        ),
        ("credentials.A = { host = 'a', command = ['id'] }", "a b"),
    ] {
        for text in [
            format!("[features.network_proxy]\n{project}"),
            network(&format!("enabled = true\n{project}"))
                .replace("'p'", "'q'")
                .replace(".p", ".q"),
        ] {
            let policy = machine.write(PROJECT, &text).policy();
            assert_eq!(reachable(&machine).as_deref(), Some(expected), "{text}");
            let filter = policy.filter.unwrap();
            assert!(
                filter.local.is_none()
                    && filter.upstream
                    && filter.credentials.is_empty()
                    && policy.all_sockets.is_none()
            );
        }
    }
}

#[test]
fn required_modes_bound_what_a_profile_may_write() {
    let machine = Machine::new();
    machine.write(
        REQUIREMENTS,
        "allowed_sandbox_modes = ['read-only', 'workspace-write']",
    );
    machine.write(USER, &profile("':root' = 'write'"));
    machine.assert_refused(&[
        "needs `danger-full-access`",
        "config.toml:5",
        "requirements.toml:1",
    ]);
    assert_eq!(
        machine
            .write(USER, &profile("'$ROOT/out' = 'write'"))
            .access("out"),
        Write
    );
    machine.write(REQUIREMENTS, "allowed_sandbox_modes = ['read-only']");
    machine.assert_refused(&["needs `workspace-write`", "requirements.toml:1"]);
}

#[test]
fn a_required_denial_holds_inside_a_grant_and_refuses_one_inside_it() {
    let machine = Machine::new();
    machine.write(
        REQUIREMENTS,
        "permissions.filesystem.deny_read = ['$ROOT/out/vault']",
    );
    machine.write(USER, &profile("'$ROOT/out' = 'write'"));
    assert_eq!(
        ["out/f", "out/vault/f"].map(|path| machine.access(path)),
        [Write, Deny]
    );
    machine.write(USER, &profile("'$ROOT/out/vault/f' = 'read'"));
    machine.assert_refused(&[
        "the requirements deny",
        "config.toml:5",
        "requirements.toml:1",
    ]);
}

#[test]
fn full_access_is_confined_by_any_required_denial() {
    let mut machine = Machine::new();
    machine.flags.mode = Some(Mode::FullAccess);
    assert!(machine.policy().is_unconfined());
    for denied in ["$ROOT/out/a.pem", "$ROOT/**/*.pem"] {
        machine.write(
            REQUIREMENTS,
            &format!("permissions.filesystem.deny_read = ['{denied}']"),
        );
        assert!(!machine.policy().is_unconfined(), "{denied}");
        assert_eq!(machine.access("out/a.pem"), Deny, "{denied}");
    }
}

const PATHS: &[&str] = &[
    ".",
    "home",
    "home/.bashrc",
    "home/.config",
    "home/.config/git",
    "home/.ssh",
    "home/.ssh/id",
    "out",
    "out/.git",
    "out/a",
    "work",
    "work/.CONFIG/git",
    "work/.GIT",
    "work/.config",
    "work/.git",
    "work/.git/hooks",
    "work/.ringfence",
    "work/a",
    "work/a/b",
];
const SPECIAL_KEYS: &[&str] = &[":root", ":workspace_roots", ":slash_tmp", ":tmpdir"];
const SETTINGS: &[&str] = &[
    "git_access = 'commit'",
    "deny_snapshot = true",
    "allow_terminal_escapes = true",
    "sandbox_workspace_write.network_access = true",
    "sandbox_workspace_write.exclude_slash_tmp = true",
    "sandbox_workspace_write.writable_roots = ['$ROOT/out', '~']",
    "shell_environment_policy.inherit = 'all'",
    "shell_environment_policy.ignore_default_excludes = true",
    "shell_environment_policy.set.A = 'changed'",
    "shell_environment_policy.exclude = ['A']",
];

fn any_profile(name: &'static str) -> impl Strategy<Value = String> {
    let key = prop_oneof![
        4 => select(PATHS).prop_map(|path| format!("$ROOT/{path}")),
        1 => select(SPECIAL_KEYS).prop_map(str::to_owned),
    ];
    let rules = prop::collection::btree_map(key, select(&["read", "write", "deny"][..]), 0..6);
    let parent = select(&["", "extends = ':read-only'", "extends = ':workspace'"][..]);
    (parent, any::<bool>(), 1..3, rules).prop_map(move |(parent, network, depth, rules)| {
        let rules: String = rules.iter().map(|(key, access)| format!("'{key}' = '{access}'\n")).collect();
        format!(
            "default_permissions = '{name}'\n[permissions.{name}]\n{parent}\nnetwork.enabled = {network}\n\
             [permissions.{name}.filesystem]\nglob_scan_max_depth = {depth}\n{rules}"
        )
    })
}

fn any_config(profile_name: &'static str) -> impl Strategy<Value = String> {
    let mode = select(&["read-only", "workspace-write", "danger-full-access"][..]);
    let choice = prop_oneof![
        1 => Just(String::new()),
        2 => mode.prop_map(|mode| format!("sandbox_mode = '{mode}'")),
        5 => any_profile(profile_name),
    ];
    let settings = prop::sample::subsequence(SETTINGS, 0..4);
    (settings, choice).prop_map(|(settings, choice)| format!("{}\n{choice}", settings.join("\n")))
}

#[track_caller]
fn assert_no_wider(machine: &Machine, before: &Policy, after: &Policy) {
    for path in PATHS
        .iter()
        .flat_map(|path| [(*path).to_owned(), format!("{path}/f")])
    {
        let (old, new) = (
            machine.access_under(before, &path),
            machine.access_under(after, &path),
        );
        assert!(new <= old, "{path} went from {old} to {new}");
    }
    assert!(after.network.value <= before.network.value);
    assert!(after.git.value <= before.git.value);
    assert!(after.full_access <= before.full_access);
    assert!(after.deny_snapshot.is_some() <= before.deny_snapshot.is_some());
    assert!(after.terminal_escapes.is_some() <= before.terminal_escapes.is_some());
    assert!(after.scan_depth.unwrap_or(usize::MAX) >= before.scan_depth.unwrap_or(usize::MAX));
    assert!(
        after
            .variables
            .iter()
            .all(|(name, value)| before.variables.get(name) == Some(value))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 300, ..Default::default() })]

    #[test]
    fn a_projects_file_never_widens_the_policy(
        parent in select(&["/var/tmp", "/tmp"][..]),
        user in any_config("p"),
        project in prop_oneof![any_config("p"), any_config("q")],
    ) {
        let machine = Machine::under(parent);
        let before = machine.write(USER, &user).policy();
        let after = machine.write(PROJECT, &project).policy();
        assert_no_wider(&machine, &before, &after);
    }

    #[test]
    fn adding_a_deny_never_allows_more(
        parent in select(&["/var/tmp", "/tmp"][..]),
        user in any_config("p"),
        project in prop_oneof![Just(String::new()), any_config("q")],
        path in select(PATHS),
        glob in select(&["", "*", "**/f"][..]),
    ) {
        let mut machine = Machine::under(parent);
        let before = machine.write(USER, &user).write(PROJECT, &project).policy();
        machine.flags.deny = vec![machine.root.join(path).join(glob)];
        let after = machine.policy();
        assert_no_wider(&machine, &before, &after);
        prop_assert_eq!(machine.access_under(&after, &format!("{path}/f")), Deny);
    }
}

#[test]
fn a_program_of_the_repository_is_tainted_from_a_read_only_subdirectory_too() {
    let mut machine = Machine::new();
    fs::create_dir(machine.root.join("work/inner")).unwrap();
    (machine.flags.workspace, machine.flags.mode) =
        (Some("inner".into()), Some(crate::Mode::ReadOnly));
    let is_tainted = |path| machine.policy().is_tainted(&machine.root.join(path));
    assert!(is_tainted("work/bin/helper") && !is_tainted("out/helper"));
}
