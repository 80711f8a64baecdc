//! `mount_setattr`.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;
use rustix::mount::MountAttrFlags;

use crate::check;

/// Adds `flags` to a mount, and cuts it off from mounts that the host makes later.
pub fn restrict(mount: impl AsFd, flags: MountAttrFlags, recursive: bool) -> Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let at = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_fd().as_raw_fd();
    let size = size_of_val(&attributes);
    // SAFETY: the path is an empty C string, and the kernel reads `size` bytes of `attributes`.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            at,
            &attributes,
            size,
        )
    })
    .map(drop)
}
