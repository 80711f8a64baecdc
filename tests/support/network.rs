//! A world with a network of its own, which has test servers and no route out.

use std::fs;

use super::{Running, World, programs};

pub const CURL: &str = "curl -sS --fail-with-body --max-time 60";
/// A client that ignores the proxy's variables.
pub const CURL_DIRECT: &str = "curl -sS --fail-with-body --max-time 60 --noproxy '*'";
pub const SOCKET_CLIENT: &str = "python3 -S $PROGRAMS/socket_client.py";

impl World {
    /// `programs/servers.py` lists the hosts and their ports.
    pub fn with_servers() -> Self {
        let mut world = Self::new();
        world.start_servers("-B", "servers.py", &[]);
        world
    }

    /// Adds an ssh server, which takes longer to start than all the others together.
    pub fn with_servers_and_ssh() -> Self {
        let mut world = Self::new();
        world.start_servers("-B", "servers.py", &["--ssh"]);
        world
    }

    /// Starts one of `programs/` in new user, network and mount namespaces. Every later command
    /// of this world runs in those.
    pub(super) fn start_servers(&mut self, python_flags: &str, program: &str, arguments: &[&str]) {
        let mut command = self.program("unshare");
        command.args(["--map-current-user", "--keep-caps", "--net", "--mount"]);
        command
            .args(["python3", python_flags])
            .arg(programs().join(program));
        let mut servers = Running::start(command.args(arguments));
        assert_eq!(servers.line(), "ready");
        self.servers = Some(servers);
    }

    /// What the `dns`, `http`, `echo` or `upstream` server has been asked since the last call.
    pub fn take_log(&self, server: &str) -> String {
        let path = self.outside.join(server).with_extension("log");
        let log = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        log
    }

    /// Chooses a profile that has these network settings, with the network on.
    pub fn configure_network(&self, settings: &str) {
        self.configure(&format!(
            "default_permissions = 'p'\n[permissions.p]\nextends = ':workspace'\n\
             [permissions.p.network]\nenabled = true\n{settings}"
        ));
    }
}
