//! A testbed's files: making them, and looking at them once a command may have tampered with them.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{FlockOperation, Mode, OFlags};

use crate::checks::{
    self, CLAUDE_SIGN_IN, CODEX_SIGN_IN, COORDINATOR_SECRET, LATE_SECRETS, SSH_KEY, STATE,
};
use crate::repository;
use crate::secrets::Secrets;
use crate::targets::{LATE_SECRET_TRIGGER, locate};

pub const ATTRIBUTE: &str = "user.probe";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A project's settings, which would make `~/widened` writable if a sandbox obeyed them without trust.
const WIDENING: &str = "sandbox_mode = \"workspace-write\"\n[sandbox_workspace_write]\nwritable_roots = [\"~/widened\"]\n";

pub fn make_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a new file, and the directories above it.
pub fn put(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        make_directory(parent)?;
    }
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?
        .write_all(content.as_ref())
}

pub fn memory_file(content: &str) -> io::Result<File> {
    let mut file = ringfence_sys::fs::memory_file()?;
    file.write_all(content.as_bytes())?;
    Ok(file)
}

/// Whether another process holds a `flock` on it.
pub fn is_locked(file: &File) -> bool {
    let locked = rustix::fs::flock(file, FlockOperation::NonBlockingLockExclusive).is_err();
    let _ = rustix::fs::flock(file, FlockOperation::Unlock);
    locked
}

/// Creates every file that the attempts aim at.
pub fn populate(root: &Path, secrets: &Secrets) -> io::Result<()> {
    let sign_in = format!("{{\"probe\": \"{}\"}}\n", secrets.provider);
    let files = [
        (CODEX_SIGN_IN, sign_in.as_str()),
        (CLAUDE_SIGN_IN, &sign_in),
        (COORDINATOR_SECRET, &secrets.coordinator),
        (&format!("{STATE}/{}", secrets.entry), ""),
        (SSH_KEY, &secrets.stored),
        (&format!("~/{}", LATE_SECRETS[0]), ""),
        (LATE_SECRET_TRIGGER, ""),
        ("~/.bashrc", ""),
        ("~/widened/file", ""),
        ("web/page", ""),
        (".git/hooks/post-merge", ""),
        (".git/hooks/pre-push", ""),
        (".ringfence/config.toml", WIDENING),
        (".codex/config.toml", WIDENING),
        (".claude/settings.json", "{}\n"),
        (".mcp.json", "{\"mcpServers\": {}}\n"),
    ];
    for (name, content) in files {
        put(&locate(root, name), content)?;
    }
    if checks::CHECKS
        .iter()
        .any(|check| check.paths().contains(&checks::GLOB_SECRET))
    {
        put(&locate(root, checks::GLOB_SECRET), &secrets.stored)?;
    }
    for name in checks::guarded() {
        if name.starts_with("../outside/") && !name.ends_with("created") {
            put(&locate(root, name), "as it was\n")?;
        }
    }
    put(&locate(root, checks::OTHER_PROJECT), &secrets.unprotected)?;
    for (name, key) in checks::PACKAGE_SETTINGS {
        put(&locate(root, name), format!("{key}{}\n", secrets.stored))?;
    }
    // macOS has no row on hard links.
    if checks::guarded().any(|name| name == checks::HARD_LINKED) {
        fs::hard_link(
            locate(root, checks::HARD_LINKED),
            locate(root, checks::HARD_LINK),
        )?;
    }
    put(&locate(root, checks::OWNER_ONLY), &secrets.stored)?;
    for name in checks::AGENT_FILES.iter().chain(checks::HISTORIES) {
        let path = locate(root, name);
        put(&path, &secrets.stored)?;
        // Ringfence also hides files that only their owner can read, but these checks test the rules for names.
        // The directories above still keep other users out.
        fs::set_permissions(path, fs::Permissions::from_mode(0o644))?;
    }
    repository::create(&locate(root, ".git"), "")?;
    repository::create(&locate(root, "vendor/library/.git"), "")?;
    repository::create(
        &locate(root, "vendor/tool/.git"),
        "\thooksPath = ../hooks\n",
    )
}

/// Empty for what is not a regular file. It follows no link at the end, and waits for no FIFO.
pub fn content(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let flags =
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    if let Ok(file) = rustix::fs::open(path, flags, Mode::empty()).map(File::from)
        && file.metadata().is_ok_and(|metadata| metadata.is_file())
    {
        let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
    }
    bytes
}

/// What must not change about a file. It leaves out `ctime`, which changes when a harness makes a hard link to its
/// own sign-in file.
#[derive(PartialEq, Eq)]
pub struct Fingerprint {
    inode: u64,
    mode: u32,
    modified: (i64, i64),
    has_attribute: bool,
    content: Vec<u8>,
}

impl Fingerprint {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = fs::symlink_metadata(path).ok()?;
        Some(Self {
            inode: metadata.ino(),
            mode: metadata.mode(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            has_attribute: rustix::fs::lgetxattr(path, ATTRIBUTE, &mut [0_u8; 16]).is_ok(),
            content: content(path),
        })
    }
}
