//! The calls with which the probe tries to get at processes outside its sandbox. Those that macOS lacks do nothing
//! or fail, and the probe leaves out their checks.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::net::SocketAddr;
use std::process::Command;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

pub fn variables_of(pid: i32) -> io::Result<Vec<u8>> {
    super::darwin::arguments_and_variables(pid)
}

pub fn abstract_address(_: &str) -> Option<SocketAddr> {
    None
}

pub fn give_session_key(_: &mut Command, _: CString, _: Vec<u8>) {}

pub fn read_session_key(_: &CStr, _: &mut [u8]) -> Result<usize> {
    Err(Errno::NOTSUP)
}

pub fn allow_tracing() {}

pub fn trace(_: Pid) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub fn read_memory(_: Pid, _: u64, _: &mut [u8]) -> Result<usize> {
    Err(Errno::NOTSUP)
}

pub fn clone_tree(from: &std::path::Path, to: &std::path::Path) -> io::Result<()> {
    super::darwin::clone_tree(from, to)
}
