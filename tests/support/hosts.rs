//! The kinds of host that a test imitates, and which of them the current run covers.
//!
//! `RINGFENCE_TEST_HOSTS` is `all` (the default), `main`, or a list such as `full,no-gate`.

/// What the kernel offers to Ringfence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pub namespaces: bool,
    pub gate: bool,
    /// The highest Landlock ABI that Ringfence may use. `None` leaves it the kernel's own.
    pub abi: Option<u32>,
    /// Namespaces are not turned off by a flag, but refused by a seccomp filter like Docker's.
    pub docker: bool,
}

impl Host {
    pub const fn with_abi(self, abi: u32) -> Self {
        Self {
            abi: Some(abi),
            ..self
        }
    }
}

pub const FULL: Host = Host {
    namespaces: true,
    gate: true,
    abi: None,
    docker: false,
};
pub const NO_NAMESPACES: Host = Host {
    namespaces: false,
    ..FULL
};
pub const NO_GATE: Host = Host {
    gate: false,
    ..FULL
};
pub const DOCKER: Host = Host {
    docker: true,
    ..NO_NAMESPACES
};
pub const MAIN_HOSTS: [Host; 3] = [FULL, NO_NAMESPACES, NO_GATE];

/// The selected part of the matrix of hosts and Landlock ABIs.
pub fn all_hosts() -> Vec<Host> {
    let mut hosts = MAIN_HOSTS.to_vec();
    for abi in [1, 3, 6] {
        hosts.extend(MAIN_HOSTS.map(|host| host.with_abi(abi)));
    }
    hosts.extend([DOCKER, DOCKER.with_abi(1)]);
    selected(hosts)
}

/// One host for each way in which a command reaches the proxy.
pub fn network_hosts() -> Vec<Host> {
    selected([
        FULL,
        NO_NAMESPACES,
        NO_GATE,
        FULL.with_abi(3),
        DOCKER.with_abi(1),
    ])
}

#[track_caller]
pub fn hosts_where(is_wanted: impl Fn(&Host) -> bool) -> Vec<Host> {
    not_empty(all_hosts().into_iter().filter(is_wanted).collect())
}

pub fn hosts_with_gate() -> Vec<Host> {
    hosts_where(|host| host.gate)
}

/// Without the gate, Landlock's first ABI cannot move a file to another directory.
pub fn hosts_that_move_files() -> Vec<Host> {
    hosts_where(|host| host.gate || host.abi != Some(1))
}

/// Those of `hosts` that the current run covers.
#[track_caller]
pub fn selected(hosts: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let selection = std::env::var("RINGFENCE_TEST_HOSTS");
    not_empty(select(selection.as_deref().unwrap_or("all"), hosts))
}

/// Fails on an empty list, since a loop over no hosts would pass without checking anything.
#[track_caller]
pub fn not_empty<T: AsRef<[Host]>>(hosts: T) -> T {
    assert!(!hosts.as_ref().is_empty(), "no host is left to try");
    hosts
}

fn select(selection: &str, hosts: impl IntoIterator<Item = Host>) -> Vec<Host> {
    let hosts = hosts.into_iter();
    match selection {
        "all" => hosts.collect(),
        "main" => hosts.filter(|host| MAIN_HOSTS.contains(host)).collect(),
        // `scripts/vm` gives a list, and its kernel really is old. Each host then states that
        // kernel's ABI, so that a test expects what it would expect under the same cap.
        names => {
            let wanted: Vec<Host> = names.split(',').map(host_named).collect();
            let abi = ringfence_sys::landlock_abi().unwrap();
            hosts
                .filter(|host| wanted.contains(host))
                .map(|host| host.with_abi(abi))
                .collect()
        }
    }
}

fn host_named(name: &str) -> Host {
    match name {
        "full" => FULL,
        "no-namespaces" => NO_NAMESPACES,
        "no-gate" => NO_GATE,
        "docker" => DOCKER,
        _ => panic!("RINGFENCE_TEST_HOSTS names {name:?}, which is no host"),
    }
}

#[test]
fn each_selection_covers_its_hosts() {
    let hosts = [FULL, NO_GATE, DOCKER, FULL.with_abi(1), FULL.with_abi(3)];
    assert_eq!(select("all", hosts), hosts);
    assert_eq!(select("main", hosts), [FULL, NO_GATE]);
    let abi = ringfence_sys::landlock_abi().unwrap();
    assert_eq!(
        select("full,docker", hosts),
        [FULL.with_abi(abi), DOCKER.with_abi(abi)]
    );
}
