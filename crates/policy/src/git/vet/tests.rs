use super::*;

const HOST: &str = "[core]\nrepositoryformatversion = 0\npager = less\n[gc]\nauto = 0\n\
    [remote \"origin\"]\nurl = https://example.com/a/b\nfetch = ^refs/heads/big\n\
    [branch \"main\"]\nremote = origin\npushremote = nowhere\nmergeoptions = --no-ff\n";
const GLOBAL: &str = "[push]\ndefault = upstream\n[remotes]\nall = origin later\n[commit]\ngpgsign";
const GITMODULES: &str = "[submodule \"lib\"]\nurl = ../lib";

/// Makes each change in turn, and returns the last text.
fn judge(
    is_new: bool,
    branch_exists: bool,
    changes: &[&dyn Fn(&str) -> String],
) -> Result<String, String> {
    let facts = RepositoryFacts {
        is_new,
        is_per_worktree: false,
        other_settings: &parse(GLOBAL.as_bytes()).unwrap(),
        submodules: &[Submodules {
            work_tree: "/work".into(),
            settings: parse(GITMODULES.as_bytes()).unwrap(),
        }],
        has_legacy_remote: &|name| name == b"legacy",
        has_branch: &|_| branch_exists,
        is_work_tree: &|path| path == "../../../sub",
    };
    let (mut text, mut edits) = (if is_new { "" } else { HOST }.to_owned(), Edits::default());
    for change in changes {
        let stored = vet_config(
            &facts,
            &mut edits,
            text.as_bytes(),
            change(&text).as_bytes(),
        )?;
        text = String::from_utf8(stored).unwrap();
    }
    Ok(text)
}

/// `line` is `KEY VALUE`.
fn with(text: &str, line: &str) -> String {
    let (key, value) = line.split_once(' ').unwrap();
    let (head, name) = key.rsplit_once('.').unwrap();
    match head.split_once('.') {
        Some((section, subsection)) => {
            format!("{text}[{section} \"{subsection}\"]\n{name} = {value}\n")
        }
        None => format!("{text}[{head}]\n{name} = {value}\n"),
    }
}

fn add(is_new: bool, line: &str) -> Result<String, String> {
    judge(is_new, true, &[&|text| with(text, line)])
}

#[test]
fn safe_values_pass_in_any_repository() {
    for line in [
        "user.name A",
        "branch.x.remote origin",
        "branch.x.remote .",
        "branch.x.merge refs/heads/x",
        "remote.new.url git@example.com:b.git",
        "remote.six.url ssh://[::1]/b.git",
        "remote.origin.fetch +refs/heads/*:refs/remotes/origin/*",
        "remote.origin.fetch +refs/pull/*/head:refs/remotes/origin/pr/*",
        "remote.origin.gh-resolved base",
        "submodule.s.update none",
        "submodule.other.url https://example.com/other",
        "core.worktree ../../../sub",
        "fetch.prune No",
        "commit.gpgSign yes",
    ] {
        assert!(
            add(false, line).is_ok() && add(true, line).is_ok(),
            "{line}"
        );
    }
    assert!(add(false, "submodule.lib.url https://example.com/a/lib").is_ok());
}

#[test]
fn unsafe_values_are_refused_in_any_repository_by_their_key() {
    for line in [
        "core.fsmonitor x",
        "core.pager evil",
        "core.worktree /",
        "include.path x",
        "extensions.refstorage files:///elsewhere",
        "extensions.partialclone origin",
        "remote.origin.mirror true",
        "remote.origin.push +HEAD:refs/heads/main",
        "remote.origin.promisor true",
        "remote.origin.partialclonefilter blob:none",
        "remote.origin.prune 2",
        "remote.origin.fetch +refs/heads/*:refs/heads/*",
        "remote.origin.fetch refs/tags/*:refs/tags/*",
        "remote.origin.fetch +refs/heads/evil:refs/remotes/origin/main",
        "remote.origin.fetch +refs/pull/1/head:refs/remotes/origin/main",
        "remote.origin.fetch +refs/*/evil:refs/remotes/origin/a/*",
        "remote.new.url ext::sh -c x",
        "remote.https://example.com/a.url https://example.com/b",
        "remote...url https://example.com/b",
        "branch.x.remote https://example.com/b",
        "branch.x.pushremote ../b",
        "branch.x.merge a:refs/heads/main",
        "submodule.s.update !x",
        "submodule.s.gitdir .git/modules/../../../x",
        "submodule.lib.url https://example.com/evil",
        "push.default matching",
        "push.followtags true",
    ] {
        let key = line.split(' ').next().unwrap();
        for is_new in [false, true] {
            assert!(
                add(is_new, line)
                    .expect_err(line)
                    .starts_with(&format!("`{key}` ")),
                "{line}"
            );
        }
    }
}

#[test]
fn some_changes_pass_only_in_a_new_repository() {
    for line in [
        "extensions.refstorage reftable",
        "core.logallrefupdates false",
        "receive.denycurrentbranch updateInstead",
        "remote.origin.pushurl https://example.com/b",
        "remote.origin.fetch +refs/tags/v1:refs/tags/v1",
        "remote.later.url https://example.com/b",
        "remote.ALL.url https://example.com/b",
        "remote.nowhere.url https://example.com/b",
        "remote.legacy.url https://example.com/b",
        "remote.other.gh-resolved base",
        "branch.x.merge refs/heads/main",
        "push.default current",
        "commit.gpgsign false",
        "gc.auto 1",
    ] {
        assert!(
            add(false, line).is_err() && add(true, line).is_ok(),
            "{line}"
        );
    }
}

#[test]
fn the_users_settings_stay() {
    for line in [
        "pager = less",
        "auto = 0",
        "fetch = ^refs/heads/big",
        "pushremote = nowhere",
        "repositoryformatversion = 0",
    ] {
        let refusal = judge(false, true, &[&|text| text.replace(line, "")]).unwrap_err();
        assert!(
            refusal.contains(line.split(' ').next().unwrap()),
            "{refusal}"
        );
    }
    let repeat = |text: &str| with(text, "gc.auto 0");
    assert!(
        judge(
            false,
            true,
            &[&repeat, &|text| text.replace("auto = 0", "")]
        )
        .is_err()
    );
}

#[test]
fn a_section_follows_its_branch() {
    let rename = |text: &str| text.replace("\"main\"", "\"trunk\"");
    let remove = |text: &str| text[..text.find("[branch").unwrap()].to_owned();
    for change in [&rename as &dyn Fn(&str) -> String, &remove] {
        assert!(judge(false, false, &[change]).is_ok() && judge(false, true, &[change]).is_err());
    }
}

#[test]
fn an_added_remote_is_marked_and_stays_so() {
    let added = |text: &str| with(text, "remote.new.url https://example.com/c");
    let text = judge(false, true, &[&added]).unwrap();
    assert_eq!(
        text,
        format!(
            "{}[remote \"new\"]\n\tskipfetchall = true\n\tringfence-added = true\n",
            added(HOST)
        )
    );
    let then = |change: &dyn Fn(&str) -> String| judge(false, true, &[&added, change]);
    assert!(then(&|text| text.replace("example.com/c", "example.com/d")).is_ok());
    assert!(then(&|text| text.replace("\"new\"", "\"renamed\"")).is_ok());
    assert_eq!(then(&|_| HOST.to_owned()).unwrap(), HOST);
    assert!(then(&|text| text.replace("skipfetchall = true", "")).is_err());
    assert!(then(&|text| text.replace("url = https://example.com/c", "")).is_err());
    assert!(then(&|text| with(text, "branch.x.remote new")).is_err());
    assert!(
        then(&|text| with(text, "remote.new.fetch +refs/heads/*:refs/remotes/origin/*")).is_err()
    );
    assert!(judge(false, true, &[&|text| added(text) + "[user]\nname = a\\"]).is_err());
}
