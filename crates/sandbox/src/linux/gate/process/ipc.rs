//! Keeps the command to its own System V objects where no IPC namespace does.

use std::collections::HashSet;
use std::sync::Mutex;

use ringfence_policy::denials::Operation;
use ringfence_sys::ipc::{self, Family};
use ringfence_sys::libc;
use rustix::io::Errno;

use crate::linux::gate::denials::OtherRefusal;
use crate::linux::gate::{Reply, Request, Result, Stop, lock};

/// The objects that the command has created, by family and id.
#[derive(Default)]
pub struct IpcObjects(Mutex<HashSet<(Family, i32)>>);

impl IpcObjects {
    pub fn segments(&self) -> HashSet<i32> {
        lock(&self.0)
            .iter()
            .filter(|(family, _)| *family == Family::Memory)
            .map(|&(_, id)| id)
            .collect()
    }

    pub fn clean_up(&self) {
        for &(family, id) in lock(&self.0).iter() {
            let _ = ipc::remove(family, id);
        }
    }
}

impl Request<'_> {
    pub fn ipc_get(&self, family: Family, key: i32, size: u64, flags: i32) -> Result<Reply> {
        let mut objects = lock(&self.gate.ipc.0);
        if key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0 {
            // Only with `IPC_EXCL` does success prove that the object is new, and so the command's.
            match ipc::get(family, key, size, flags | libc::IPC_EXCL) {
                Ok(id) => {
                    objects.insert((family, id));
                    return Ok(Reply::Value(id.into()));
                }
                Err(Errno::EXIST) if flags & libc::IPC_EXCL == 0 => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        let id = ipc::get(family, key, size, flags & !libc::IPC_CREAT)?;
        drop(objects);
        self.ipc_use(family, id)?;
        Ok(Reply::Value(id.into()))
    }

    /// The id is a number in a register, which cannot change after the check, so the kernel may make the call.
    pub fn ipc_use(&self, family: Family, id: i32) -> Result<Reply> {
        if lock(&self.gate.ipc.0).contains(&(family, id)) {
            Ok(Reply::Continue)
        } else {
            Err(self.refuse_ipc(id))
        }
    }

    pub fn ipc_remove(&self, family: Family, id: i32) -> Result<Reply> {
        if lock(&self.gate.ipc.0).remove(&(family, id)) {
            Ok(Reply::Continue)
        } else {
            Err(self.refuse_ipc(id))
        }
    }

    fn refuse_ipc(&self, id: i32) -> Stop {
        self.refuse_other(OtherRefusal {
            operation: Operation::Use,
            what: format!("System V object {id}"),
            rule: "the host's IPC objects",
            remedy: None,
            is_routine: false,
            errno: Errno::ACCESS,
        })
    }
}
