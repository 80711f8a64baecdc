//! The fork server, and the handle on a process that it starts.
//!
//! A sandbox can only be started from a process without threads, since a fork copies held locks and not the
//! threads that would release them. [`Spawner::start`] therefore forks a server before the first thread exists.
//! For each request the server forks a child, which calls the handler. The handler and all that it refers to are
//! the server's copy from the moment of the start, so no later change to a configuration file reaches a child.
//!
//! Every child is in a session of its own, gets a [`Channel`] to its parent, and returns a `Result`. It should
//! end when that channel becomes readable, as it does when the parent dies; see [`crate::RunHooks::ending_with`].
//!
//! A job or a result may be larger than a packet, so each passes as JSON in a memory file.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ringfence_base::{Error, ErrorKind, failed};
use ringfence_sys::process::{exit, fork};
use rustix::net::Shutdown;
use rustix::process::{Pid, WaitOptions};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::channel::{Channel, Message, ProcessMessage};
use crate::deferred_signals::without_deferral;
use crate::streams::Streams;

/// A fork server whose children each take a job `J` and return a `T`. Any thread may use it. The server ends
/// when this is dropped.
pub struct Spawner<J, T> {
    server: Channel,
    handler: PhantomData<fn(J) -> T>,
}

/// What one child is to do, and on which standard streams.
pub struct SpawnRequest<'a, J> {
    pub job: J,
    pub streams: Streams<'a>,
}

/// A forked process that returns a `T`. Dropping this tells the process to end.
pub struct Child<T> {
    pub channel: Arc<Channel>,
    /// Holds the result once the child has sent [`ProcessMessage::Returned`].
    file: File,
    /// Set if this process forked the child itself, and so must reap it.
    pid: Option<Pid>,
    result: PhantomData<fn() -> T>,
}

/// A child's channel to the process that asked for it.
pub struct Parent<T> {
    channel: Arc<Channel>,
    file: File,
    result: PhantomData<fn(T)>,
}

impl<J: Serialize + DeserializeOwned, T: Serialize + DeserializeOwned> Spawner<J, T> {
    /// Forks the server. The process must have no other thread.
    pub fn start(handler: impl Fn(J, &Parent<T>) -> Result<T, Error>) -> Result<Self, Error> {
        let (server, client) = Channel::pair()?;
        if fork().map_err(failed("start a process"))?.is_none() {
            drop(server);
            serve(client, handler);
        }
        Ok(Self {
            server,
            handler: PhantomData,
        })
    }

    /// Has the server fork a child. If it cannot, the child appears to have been killed.
    pub fn spawn(&self, request: &SpawnRequest<'_, J>) -> Result<Child<T>, Error> {
        let (ours, theirs) = Channel::pair()?;
        let file = self
            .send(request, &ours, &theirs)
            .map_err(failed("start a sandbox"))?;
        Ok(Child {
            channel: ours.into(),
            file,
            pid: None,
            result: PhantomData,
        })
    }

    /// A packet carries one descriptor. So the job and the streams are queued on the child's own channel, and
    /// the server gets only that channel, in one packet that no other thread's request can split.
    fn send(
        &self,
        request: &SpawnRequest<'_, J>,
        ours: &Channel,
        theirs: &Channel,
    ) -> io::Result<File> {
        let file = ringfence_sys::fs::memory_file()?;
        write_json(&file, &request.job)?;
        ours.send(&true, Some(file.as_fd()))?;
        for stream in request.streams.in_order() {
            ours.send(&stream.is_some(), stream)?;
        }
        self.server.send(&(), Some(theirs.as_fd()))?;
        Ok(file)
    }
}

impl<T: Serialize + DeserializeOwned> Spawner<(), T> {
    /// For a process that has no other thread, and so can do the server's fork itself. `work` can then use what
    /// was made after the launch, such as the policy of a clone. The child is like any other, except that
    /// dropping it also waits for its end.
    pub fn spawn_directly(
        streams: Streams<'_>,
        work: impl FnOnce(&Parent<T>) -> Result<T, Error>,
    ) -> Result<Child<T>, Error> {
        let file = ringfence_sys::fs::memory_file().map_err(failed("start a process"))?;
        let (ours, theirs) = Channel::pair()?;
        let Some(pid) = fork().map_err(failed("start a process"))? else {
            drop(ours);
            run_child(theirs, file, |parent| {
                streams.detach().map_err(failed("set up the streams"))?;
                work(parent)
            })
        };
        Ok(Child {
            channel: ours.into(),
            file,
            pid: Some(pid),
            result: PhantomData,
        })
    }
}

/// The whole life of the server.
fn serve<J: DeserializeOwned, T: Serialize>(
    client: Channel,
    handler: impl Fn(J, &Parent<T>) -> Result<T, Error>,
) -> ! {
    if Streams::default().detach().is_err() {
        exit(1);
    }
    while let Ok(Some(((), Some(parent)))) = client.receive() {
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        if fork() != Ok(None) {
            continue;
        }
        drop(client);
        let parent = Channel::from(parent);
        let Ok(Some(file)) = receive_descriptor(&parent) else {
            exit(1)
        };
        run_child(parent, file.into(), |parent| {
            receive_streams(parent).map_err(failed("set up the streams"))?;
            let job = read_json(&parent.file).map_err(failed("read the request"))?;
            let result = handler(job, parent);
            // The parent may read the output to its end before it reads the channel.
            let _ = Streams::default().install();
            result
        });
    }
    exit(0)
}

/// The packet says whether a descriptor was sent, since the kernel drops one that exceeds `RLIMIT_NOFILE`.
fn receive_descriptor(parent: &Channel) -> io::Result<Option<OwnedFd>> {
    match parent.receive::<bool>()? {
        Some((was_sent, descriptor)) if was_sent == descriptor.is_some() => Ok(descriptor),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

fn receive_streams(parent: &Channel) -> io::Result<()> {
    let input = receive_descriptor(parent)?;
    let output = receive_descriptor(parent)?;
    let errors = receive_descriptor(parent)?;
    let streams = Streams {
        input: input.as_ref().map(AsFd::as_fd),
        output: output.as_ref().map(AsFd::as_fd),
        errors: errors.as_ref().map(AsFd::as_fd),
    };
    streams.install()
}

/// The whole life of a child.
fn run_child<T: Serialize>(
    channel: Channel,
    file: File,
    work: impl FnOnce(&Parent<T>) -> Result<T, Error>,
) -> ! {
    let parent = Parent {
        channel: channel.into(),
        file,
        result: PhantomData,
    };
    let result = without_deferral(|| work(&parent));
    parent.send_result(&result);
    exit(0)
}

impl<T: Serialize> Parent<T> {
    /// What a child returns is sent for it. Only one that never returns calls this itself, and only once.
    pub fn send_result(&self, result: &Result<T, Error>) {
        if write_json(&self.file, result).is_ok() {
            self.channel.notify(&Message::Returned);
        }
    }
}

impl<T> Deref for Parent<T> {
    type Target = Arc<Channel>;

    fn deref(&self) -> &Arc<Channel> {
        &self.channel
    }
}

fn write_json(file: &File, value: &impl Serialize) -> io::Result<()> {
    file.set_len(0)?;
    file.write_all_at(&serde_json::to_vec(value)?, 0)
}

fn read_json<V: DeserializeOwned>(file: &File) -> io::Result<V> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(serde_json::from_slice(&bytes)?)
}

fn killed() -> Error {
    Error::new("a sandbox's launcher was killed").with_kind(ErrorKind::ChildKilled)
}

impl<T: DeserializeOwned> Child<T> {
    /// What the child returned. Call this once it has sent [`ProcessMessage::Returned`].
    pub fn result(&self) -> Result<T, Error> {
        read_json(&self.file).unwrap_or_else(|_| Err(killed()))
    }

    /// Waits for the result, and drops every message before it. The error's kind is
    /// [`ErrorKind::ChildKilled`] if the child ends without one.
    pub fn wait(&self) -> Result<T, Error> {
        while let Ok(Some((message, _))) = self.channel.receive::<ProcessMessage<IgnoredAny>>() {
            if matches!(message, ProcessMessage::Returned) {
                return self.result();
            }
        }
        Err(killed())
    }
}

impl<T> Child<T> {
    /// Tells the child to end. Its remaining messages and its result can still be received.
    pub fn end(&self) {
        // Closing would not do: other forked processes may hold copies of our end.
        let _ = rustix::net::shutdown(&*self.channel, Shutdown::Write);
    }
}

impl<T> Drop for Child<T> {
    fn drop(&mut self) {
        self.end();
        if let Some(pid) = self.pid {
            let _ = rustix::io::retry_on_intr(|| {
                rustix::process::waitpid(Some(pid), WaitOptions::empty())
            });
        }
    }
}
