//! Whole messages between two processes, each with at most one descriptor. There are no sequenced packets
//! here, so each message goes over a stream, behind its length.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// Keeps the messages of two threads apart.
static SENDING: Mutex<()> = Mutex::new(());

pub fn pair() -> Result<(OwnedFd, OwnedFd)> {
    let pair =
        UnixStream::pair().map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    Ok((pair.0.into(), pair.1.into()))
}

pub fn send(socket: &OwnedFd, bytes: &[u8], fd: Option<BorrowedFd<'_>>) -> Result<()> {
    let message = [&bytes.len().to_ne_bytes(), bytes].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if fd.is_some() {
        control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    }
    let _turn = SENDING.lock().unwrap_or_else(PoisonError::into_inner);
    let head = [IoSlice::new(&message[..size_of::<usize>()])];
    let mut sent =
        retry_on_intr(|| rustix::net::sendmsg(socket, &head, &mut control, SendFlags::empty()))?;
    while sent < message.len() {
        sent += retry_on_intr(|| rustix::io::write(socket, &message[sent..]))?;
    }
    Ok(())
}

/// Returns whether the stream lasted that long.
fn fill(socket: &OwnedFd, mut rest: &mut [u8]) -> Result<bool> {
    while !rest.is_empty() {
        match retry_on_intr(|| rustix::io::read(socket, &mut *rest)) {
            Ok(0) | Err(Errno::CONNRESET) => return Ok(false),
            count => rest = &mut rest[count?..],
        }
    }
    Ok(true)
}

/// `None` once the peer has gone.
pub fn receive(socket: &OwnedFd, limit: usize) -> Result<Option<(Vec<u8>, Option<OwnedFd>)>> {
    let mut head = [0; size_of::<usize>()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let count = match retry_on_intr(|| {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut head)],
            &mut control,
            RecvFlags::empty(),
        )
    }) {
        Err(Errno::CONNRESET) => return Ok(None),
        received => received?.bytes,
    };
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    if let Some(fd) = &fd {
        super::close_on_exec(fd)?;
    }
    if !fill(socket, &mut head[count..])? {
        return Ok(None);
    }
    let length = usize::from_ne_bytes(head);
    if length > limit {
        // The next message cannot be found any more.
        let _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Both);
        return Err(Errno::MSGSIZE);
    }
    let mut bytes = vec![0; length];
    if fill(socket, &mut bytes)? {
        Ok(Some((bytes, fd)))
    } else {
        Ok(None)
    }
}
