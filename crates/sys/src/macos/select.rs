//! Waits for descriptors. Darwin's `poll` does not support devices, such as `/dev/tty`.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Result;

use crate::check;

/// Like `poll`, by `select` if a terminal is among them.
pub fn poll(fds: &mut [PollFd<'_>], timeout: Option<&Timespec>) -> Result<usize> {
    let fits = fds
        .iter()
        .all(|fd| (fd.as_fd().as_raw_fd() as usize) < libc::FD_SETSIZE);
    if !fits || !fds.iter().any(rustix::termios::isatty) {
        return rustix::event::poll(fds, timeout);
    }
    let timeout = timeout.map(|&timeout| Duration::try_from(timeout).unwrap_or_default());
    let mut timeout = timeout.map(|wait| libc::timeval {
        tv_sec: wait.as_secs() as _,
        tv_usec: wait.subsec_micros() as _,
    });
    let kinds = [PollFlags::IN, PollFlags::OUT].map(|kind| kind.bits() as libc::c_short);
    // SAFETY: rustix hands a slice of `PollFd` to `poll` as it is, so each has the layout of a `pollfd`. Only
    // `revents` is changed. All zeroes is an empty set, and each descriptor fits in one, as checked above.
    unsafe {
        let fds =
            std::slice::from_raw_parts_mut(fds.as_mut_ptr().cast::<libc::pollfd>(), fds.len());
        let mut sets: [libc::fd_set; 2] = std::mem::zeroed();
        for (set, kind) in sets.iter_mut().zip(kinds) {
            for fd in fds.iter().filter(|fd| fd.events & kind != 0) {
                libc::FD_SET(fd.fd, set);
            }
        }
        let [read, write] = &mut sets;
        let count = fds.iter().map(|fd| fd.fd + 1).max().unwrap_or(0);
        let timeout = timeout
            .as_mut()
            .map_or(std::ptr::null_mut(), std::ptr::from_mut);
        check(libc::select(
            count,
            read,
            write,
            std::ptr::null_mut(),
            timeout,
        ))?;
        for fd in fds.iter_mut() {
            let ready = sets
                .iter()
                .zip(kinds)
                .filter(|(set, _)| libc::FD_ISSET(fd.fd, *set));
            fd.revents = ready.fold(0, |all, (_, kind)| all | kind) & fd.events;
        }
        Ok(fds.iter().filter(|fd| fd.revents != 0).count())
    }
}
