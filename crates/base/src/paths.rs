//! Resolves and reads paths that may be hostile. It reports each symlink that it follows, and never
//! blocks on a FIFO or a device.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use rustix::fs::{Mode, OFlags};

/// The kernel's own limit on symlinks in one look-up.
pub const MAX_LINKS: usize = 40;

/// What `Path` offers by parsing components, done on bytes: a launch asks thousands of times. Both
/// paths must be absolute, with no `.`, `..` or extra slash, as resolved ones are.
pub trait Normalised {
    /// Like `starts_with`.
    fn is_within(&self, dir: &Path) -> bool;
    /// Like `ancestors`.
    fn upward(&self) -> impl Iterator<Item = &Path>;
}

impl Normalised for Path {
    fn is_within(&self, dir: &Path) -> bool {
        let dir = dir.as_os_str().as_bytes();
        let rest = self.as_os_str().as_bytes().strip_prefix(dir);
        rest.is_some_and(|rest| dir == b"/" || matches!(rest, [] | [b'/', ..]))
    }

    fn upward(&self) -> impl Iterator<Item = &Path> {
        let steps = std::iter::successors(Some(self.as_os_str().as_bytes()), |path| {
            if path.len() <= 1 {
                return None;
            }
            let slash = path.iter().rposition(|&byte| byte == b'/')?;
            Some(&path[..slash.max(1)])
        });
        steps.map(|path| Path::new(OsStr::from_bytes(path)))
    }
}

/// What a look-up found at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Directory,
    /// Anything else that exists.
    File,
    Absent,
    /// The look-up could not go past this path: it may not be searched, or is a loop.
    Opaque,
}

/// Where an absolute path really leads.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// Free of symlinks. A missing tail is kept as written.
    pub path: PathBuf,
    pub found: Found,
    /// Where each symlink on the way lies.
    pub links: Vec<PathBuf>,
}

#[derive(Clone)]
enum Entry {
    Plain(Found),
    Link(PathBuf),
}

/// Resolves many paths that share directories, asking the kernel about each entry once.
#[derive(Default)]
pub struct Resolver {
    entries: HashMap<OsString, Entry>,
    listings: HashMap<OsString, Listing>,
}

pub type Listing = Rc<[(OsString, fs::FileType)]>;

pub fn resolve(path: &Path) -> Resolved {
    Resolver::default().resolve(path)
}

impl Resolver {
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        self.resolve_in(
            &Resolved {
                path: "/".into(),
                found: Found::Directory,
                links: Vec::new(),
            },
            path,
        )
    }

    pub fn resolve_in(&mut self, dir: &Resolved, path: &Path) -> Resolved {
        let mut start =
            PathBuf::with_capacity(dir.path.as_os_str().len() + path.as_os_str().len() + 1);
        start.push(&dir.path);
        let mut resolved = Resolved {
            path: start,
            found: dir.found,
            links: dir.links.clone(),
        };
        self.walk(&mut resolved, path);
        resolved
    }

    /// The entries of `dir`, which must be resolved. Looking a name up in it then takes no system call.
    pub fn list(&mut self, dir: &Path) -> io::Result<Listing> {
        if let Some(listing) = self.listings.get(dir.as_os_str()) {
            return Ok(listing.clone());
        }
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            entries.push((entry.file_name(), entry.file_type()?));
        }
        let listing = Listing::from(entries);
        self.listings.insert(dir.into(), listing.clone());
        Ok(listing)
    }

    /// What an earlier listing says of `path`. Only the kernel can judge a link, or a name in another case.
    fn listed(&self, path: &Path) -> Option<Found> {
        let listing = self.listings.get(path.upward().nth(1)?.as_os_str())?;
        let wanted = path.file_name().filter(|name| name.is_ascii())?;
        match listing
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
        {
            None => Some(Found::Absent),
            Some((name, kind)) if name != wanted || kind.is_symlink() => None,
            Some((_, kind)) if kind.is_dir() => Some(Found::Directory),
            Some(_) => Some(Found::File),
        }
    }

    fn walk(&mut self, at: &mut Resolved, path: &Path) {
        for component in path.components() {
            match component {
                _ if at.found == Found::Opaque => return,
                Component::RootDir => at.path = "/".into(),
                Component::ParentDir => {
                    at.path.pop();
                    if let Entry::Plain(found) = self.entry(&at.path) {
                        at.found = found;
                    }
                }
                Component::Normal(name) => {
                    at.path.push(name);
                    self.enter(at);
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
    }

    fn enter(&mut self, at: &mut Resolved) {
        if at.found != Found::Directory {
            at.found = Found::Absent;
            return;
        }
        match self.entry(&at.path) {
            Entry::Plain(Found::Opaque) => {
                at.path.pop();
                at.found = Found::Opaque;
            }
            Entry::Plain(found) => {
                at.found = found;
                if let Some(name) = ringfence_sys::fs::canonical_spelling(&at.path) {
                    at.path = name;
                }
            }
            Entry::Link(_) if at.links.len() == MAX_LINKS => at.found = Found::Opaque,
            Entry::Link(target) => {
                at.links.push(at.path.clone());
                at.path.pop();
                self.walk(at, &target);
            }
        }
    }

    fn entry(&mut self, path: &Path) -> Entry {
        if let Some(entry) = self.entries.get(path.as_os_str()) {
            return entry.clone();
        }
        if let Some(found) = self.listed(path) {
            return Entry::Plain(found);
        }
        let entry = match fs::symlink_metadata(path) {
            Ok(metadata) if metadata.is_symlink() => {
                fs::read_link(path).map_or(Entry::Plain(Found::Opaque), Entry::Link)
            }
            Ok(metadata) if metadata.is_dir() => Entry::Plain(Found::Directory),
            Ok(_) => Entry::Plain(Found::File),
            Err(error) if is_absent(&error) => Entry::Plain(Found::Absent),
            Err(_) => Entry::Plain(Found::Opaque),
        };
        self.entries.insert(path.into(), entry.clone());
        entry
    }
}

/// Whether `error` means that nothing is at the path.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename
    )
}

/// Reads a regular file of at most `limit` bytes. A FIFO or a device is an error, not a wait.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = File::options()
        .read(true)
        .custom_flags(flags.bits().cast_signed())
        .open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_limited(file, limit)
}

/// Creates or empties a file. A symlink anywhere on the way, or a FIFO that nobody reads, is an error.
pub fn create_plain(path: &Path) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = ringfence_sys::fs::open_plain(path, flags, Mode::from_raw_mode(0o666))?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}

/// Reads to the end. More than `limit` bytes is an error.
pub fn read_limited(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    if reader.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {limit} bytes"
        )));
    }
    Ok(bytes)
}
