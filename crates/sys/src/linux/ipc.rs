//! System V objects, made and removed on another process's behalf.

use rustix::io::Result;

use crate::check;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Memory,
    Semaphores,
    Messages,
}

/// `shmget`, `semget` or `msgget`. The last has no `size`.
pub fn get(family: Family, key: i32, size: u64, flags: i32) -> Result<i32> {
    // SAFETY: these calls take only numbers.
    let id = unsafe {
        match family {
            Family::Memory => libc::shmget(key, size as usize, flags),
            Family::Semaphores => libc::semget(key, size as i32, flags),
            Family::Messages => libc::msgget(key, flags),
        }
    };
    Ok(check(id)? as i32)
}

pub fn remove(family: Family, id: i32) -> Result<()> {
    // SAFETY: `IPC_RMID` does not use the last argument, and unmaps nothing that is attached.
    let result = unsafe {
        match family {
            Family::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
            Family::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
            Family::Messages => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
        }
    };
    check(result).map(drop)
}
