//! Where the ids of a new PID namespace start.
//!
//! A pid file does not say which namespace its number belongs to. Counting from 2, the command would get the
//! numbers of the host's kernel threads and first services, and of every other sandbox. So each sandbox starts in
//! a block of the upper half of the range that neither the host nor another sandbox is using.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{RawDir, SeekFrom};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// Half of the kernel's default `pid_max`.
pub const LOWEST_START: u32 = 1 << 14;
/// Half of the greatest `pid_max`, which systemd sets and each namespace has from Linux 6.14 on.
pub const HIGH_START: u32 = 1 << 21;

const BLOCKS: u32 = 128;
const MIN_BLOCK_SIZE: u32 = 1024;
const TRIES: usize = 8;

/// `size` is a power of two that divides `first`, so that a seccomp filter can test an id with a mask.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub first: u32,
    pub size: u32,
}

/// The default is for a sandbox without a PID namespace.
#[derive(Clone, Copy, Debug, Default)]
pub struct PidRange {
    /// The command's ids start after this. It is 1 if the kernel lacks `ns_last_pid`, or refuses it.
    pub start: u32,
    /// Set if the block around `start` is the sandbox's alone.
    pub block: Option<Block>,
}

impl PidRange {
    /// Call it in init, while it has its capabilities, and the host's `/proc` and network. The descriptor keeps
    /// other sandboxes out of the block.
    pub fn choose() -> (Self, Option<OwnedFd>) {
        match try_to_choose() {
            Ok(chosen) => chosen,
            Err(_) => (
                Self {
                    start: 1,
                    block: None,
                },
                None,
            ),
        }
    }

    /// Whether the sandbox has handed out `id`, in the case that its ids start at 1 and so collide with the host's.
    /// The last field of `/proc/loadavg` is the id that was handed out last.
    pub fn was_used_inside(self, id: i32) -> bool {
        let last_used = || {
            fs::read_to_string("/proc/loadavg")
                .ok()?
                .split_whitespace()
                .last()?
                .parse()
                .ok()
        };
        self.start == 1 && last_used().is_some_and(|last: i32| id <= last)
    }
}

fn try_to_choose() -> io::Result<(PidRange, Option<OwnedFd>)> {
    let mut text = [0; 16];
    let length = File::open("/proc/sys/kernel/pid_max")?.read(&mut text)?;
    let max: u32 = String::from_utf8_lossy(&text[..length])
        .trim()
        .parse()
        .map_err(io::Error::other)?;
    let size = (max / BLOCKS).max(MIN_BLOCK_SIZE).next_power_of_two();
    let random = ringfence_base::random::bytes::<{ 4 * TRIES }>();

    let mut range = PidRange::default();
    let mut reservation = None;
    for &bytes in random.as_chunks().0 {
        // The last eighth is left, so that the ids do not soon wrap around to low ones.
        let id = max / 2 + u32::from_ne_bytes(bytes) % (max / 8 * 3).max(1);
        let block = Block {
            first: id - id % size,
            size,
        };
        // Runs that get the same block in turn still differ, so a stale pid file names none of the new processes.
        range.start = block.first + id % (size / 4);
        if let Ok(Some(socket)) = reserve(block) {
            range.block = Some(block);
            reservation = Some(socket);
            break;
        }
    }
    fs::write("/proc/sys/kernel/ns_last_pid", range.start.to_string())?;
    Ok((range, reservation))
}

/// `None` if the host has a process in `block`, and an error if another sandbox has reserved it.
fn reserve(block: Block) -> io::Result<Option<OwnedFd>> {
    // An entry's offset in `/proc` is its id plus a small constant, so this skips the processes below the block.
    let processes = File::open("/proc")?;
    rustix::fs::seek(&processes, SeekFrom::Start(block.first.into()))?;
    let mut buffer = [MaybeUninit::uninit(); 64];
    if let Some(entry) = RawDir::new(&processes, &mut buffer).next() {
        let next_id = entry?
            .file_name()
            .to_string_lossy()
            .parse::<u32>()
            .unwrap_or(0);
        if next_id < block.first + block.size {
            return Ok(None);
        }
    }
    // An abstract name needs no file, and is free again however its owner ends. Nothing listens on it.
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let name = format!("ringfence-pids-{}", block.first);
    rustix::net::bind(
        &socket,
        &SocketAddrUnix::new_abstract_name(name.as_bytes())?,
    )?;
    Ok(Some(socket))
}
