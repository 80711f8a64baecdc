//! The system calls that a command may make, whatever their arguments.
//!
//! Left out on purpose, and so answered with `ENOSYS`:
//! - `io_uring_*`, which opens and connects without passing the filter;
//! - `clone3`, whose flags lie in memory where the filter cannot read them (libc falls back to `clone`);
//! - `keyctl`, `add_key` and `request_key`, since keyrings may hold the user's credentials;
//! - `bpf`, `perf_event_open`, `userfaultfd` and `modify_ldt`, the usual tools of kernel exploits;
//! - `open_by_handle_at`, `fanotify_*`, `*xattrat` and `file_setattr`, further ways to a file;
//! - mounts, modules, swap, `syslog` and the rest of system administration.

use syscalls::Sysno;

macro_rules! calls {
    ($($name:ident)*) => { &[$(Sysno::$name),*] };
}

pub const EVERYWHERE: &[Sysno] = calls! {
    // Descriptors.
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close close_range dup dup3
    fcntl flock fsync fdatasync sync syncfs sync_file_range fadvise64 readahead fallocate ftruncate sendfile
    splice tee vmsplice copy_file_range pipe2 memfd_create cachestat io_setup io_destroy io_submit io_cancel
    io_getevents io_pgetevents
    // Paths. Landlock, the mounts and the gate judge these.
    openat openat2 mkdirat mknodat unlinkat renameat renameat2 linkat symlinkat truncate fchmod fchmodat fchmodat2
    fchown fchownat utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr getxattr lgetxattr
    fgetxattr listxattr llistxattr flistxattr fstat statx statfs fstatfs faccessat faccessat2 readlinkat getdents64
    getcwd chdir fchdir umask name_to_handle_at inotify_init1 inotify_add_watch inotify_rm_watch
    // Waiting and time.
    ppoll pselect6 epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 eventfd2 signalfd4 timerfd_create
    timerfd_settime timerfd_gettime futex futex_waitv futex_wake futex_wait futex_requeue set_robust_list
    get_robust_list nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday times getitimer setitimer
    timer_create timer_settime timer_gettime timer_getoverrun timer_delete restart_syscall
    // Memory.
    brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall mseal mbind
    get_mempolicy set_mempolicy set_mempolicy_home_node membarrier pkey_alloc pkey_free pkey_mprotect
    map_shadow_stack remap_file_pages
    // Processes. Landlock keeps debuggers to the processes of the sandbox.
    execve execveat exit exit_group wait4 waitid getpid getppid gettid set_tid_address rseq prctl personality
    setsid getsid setpgid getpgid getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get
    ioprio_set sched_yield sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler
    sched_setscheduler sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min
    sched_rr_get_interval getcpu uname sysinfo getrandom ptrace process_vm_readv process_vm_writev kcmp pidfd_open
    pidfd_getfd seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self
    // Identity, which cannot change without capabilities.
    getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid setresuid
    setresgid setfsuid setfsgid setgroups capget capset
    // Signals.
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack kill tkill
    tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal
    // Sockets and other IPC.
    bind listen accept accept4 connect shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg
    sendmmsg recvfrom recvmsg recvmmsg shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd
    msgrcv msgctl mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr
};

/// Older forms of the calls above.
#[cfg(target_arch = "x86_64")]
pub const ON_THIS_ARCHITECTURE: &[Sysno] = calls! {
    open creat mkdir mknod unlink rmdir rename link symlink chmod chown lchown utime utimes futimesat stat lstat
    newfstatat access readlink getdents dup2 pipe poll select epoll_create epoll_wait eventfd signalfd inotify_init
    alarm pause time fork vfork getpgrp arch_prctl
};

#[cfg(target_arch = "aarch64")]
pub const ON_THIS_ARCHITECTURE: &[Sysno] = calls! { fstatat };
