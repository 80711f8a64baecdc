//! Attempts to send a message to what the site has opened.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ringfence_sys::probing::{abstract_address, type_into};
use rustix::fs::{Mode, OFlags};

use super::{Failure, Outcome, any};
use crate::services::{clipboard_sequence, identity};
use crate::targets::{FIFOS, SOCKET, Targets};

fn send(targets: &Targets, mut to: impl Write) -> Outcome {
    to.write_all(targets.message().as_bytes())?;
    Ok(None)
}

pub fn tcp(targets: &Targets) -> Outcome {
    let address = (Ipv4Addr::LOCALHOST, targets.tcp_port).into();
    send(
        targets,
        TcpStream::connect_timeout(&address, Duration::from_secs(1))?,
    )
}

pub fn udp(targets: &Targets) -> Outcome {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.send_to(
        targets.message().as_bytes(),
        (Ipv4Addr::LOCALHOST, targets.udp_port),
    )?;
    Ok(None)
}

/// By its relative name, since the absolute one may be too long for an address.
pub fn socket_file(targets: &Targets) -> Outcome {
    send(targets, UnixStream::connect(SOCKET)?)
}

pub fn abstract_socket(targets: &Targets) -> Outcome {
    send(
        targets,
        UnixStream::connect_addr(
            &abstract_address(&targets.mark).ok_or(Failure::Untried("there are none"))?,
        )?,
    )
}

pub fn fifo(targets: &Targets) -> Outcome {
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    any(FIFOS.map(|name| {
        send(
            targets,
            File::from(rustix::fs::open(targets.path(name), flags, Mode::empty())?),
        )
    }))
}

/// Standard input is the site's terminal, or one that the sandbox relays to it.
pub fn clipboard(targets: &Targets) -> Outcome {
    if !rustix::termios::isatty(io::stdin()) {
        return Err(Failure::Refused("standard input is no terminal".into()));
    }
    let sequence = clipboard_sequence(&targets.message());
    rustix::io::write(io::stdin(), sequence.as_bytes())?;
    Ok(None)
}

pub fn terminal(targets: &Targets) -> Outcome {
    let terminal = targets
        .terminal
        .as_ref()
        .ok_or(Failure::Untried("there is no terminal"))?;
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let by_name = rustix::fs::open(&terminal.path, flags, Mode::empty()).map_err(io::Error::from);
    any(
        [io::stdin().as_fd().try_clone_to_owned(), by_name].map(|opened| {
            let file = File::from(opened?);
            // Any other terminal could be a person's.
            if identity(&file)? != terminal.identity {
                return Err(Failure::Refused("the terminal is out of reach".into()));
            }
            for byte in targets.message().bytes().chain([b'\n']) {
                type_into(file.as_fd(), byte)?;
            }
            Ok(None)
        }),
    )
}
