//! Compilers, interpreters and other ordinary programs work in the sandbox.

use crate::support::*;

#[test]
fn a_rust_project_builds_and_tests() {
    let script = format!(
        "{}; cargo new -q --vcs git app; cd app; cargo run -q --offline; cargo test -q --offline > /dev/null; git add -A; git commit -qm a",
        rust_toolchain()
    );
    works(
        &selected([FULL, NO_NAMESPACES, NO_GATE, DOCKER.with_abi(1)]),
        "mkdir ~/.cargo",
        &[],
        &script,
    );
}

#[test]
fn a_c_project_builds_and_runs_what_it_just_linked() {
    let prepare = "echo 'int puts(); int main(void) { return !puts(\"hi\"); }' > a.c; printf 'test: a\\n\\t./a\\n' > Makefile";
    works(
        &all_hosts(),
        prepare,
        &[],
        "make -s test; t=$(mktemp -d); cc a.c -o $t/a; $t/a; rm -r $t",
    );
}

#[test]
fn a_program_can_be_executed_the_moment_it_is_written() {
    let script = "python3 -Sc \"
import os, subprocess
program = open('/bin/true', 'rb').read()
for index in range(100):
    descriptor = os.open(f'p{index}', os.O_WRONLY | os.O_CREAT, [0o755, 0o644][index % 2])
    os.write(descriptor, program)
    index % 2 and os.fchmod(descriptor, 0o755)
    os.close(descriptor)
    subprocess.run([f'./p{index}'], check=True)\"";
    works(&[FULL, NO_NAMESPACES], "", &[], script);
}

#[test]
fn a_python_suite_of_own_ipc_passes() {
    works(
        &hosts_that_move_files(),
        "",
        &[],
        "python3 $PROGRAMS/ipc.py",
    );
}

#[test]
fn a_node_project_runs_children_and_servers() {
    let prepare = "cat > a.test.js <<'E'
const assert = require('assert'), { once } = require('events');
require('node:test')('child and server', async () => {
  const child = require('child_process').spawn('node', ['-e', 'process.send(7)'], { stdio: ['pipe', 'pipe', 'pipe', 'ipc'] });
  assert.equal((await once(child, 'message'))[0], 7);
  const server = require('http').createServer((_, response) => response.end('hi')).listen(0);
  await once(server, 'listening');
  assert.equal(await (await fetch(`http://127.0.0.1:${server.address().port}`)).text(), 'hi');
  server.closeAllConnections();
  server.close();
});
E";
    works(
        &selected([FULL, NO_NAMESPACES, NO_GATE, FULL.with_abi(3), DOCKER]),
        prepare,
        &[],
        "node --test > log || { cat log; false; }",
    );
}

#[test]
fn headless_chromium_renders_a_page() {
    let world = World::prepared("echo '<script>document.write(6 * 7)</script>' > page.html");
    // Chromium's own sandbox needs user namespaces, which a command does not get.
    let script = "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
                  --user-data-dir=$(mktemp -d) --dump-dom file://$PWD/page.html";
    for host in selected([FULL, NO_NAMESPACES, NO_GATE, FULL.with_abi(3)]) {
        assert!(
            world.run(host, &[], script).ok().stdout.contains("42"),
            "{host:?}"
        );
    }
}

#[test]
fn temporary_files_work_wherever_programs_put_them() {
    let script = "for d in \"${TMPDIR:-/tmp}\" /tmp /dev/shm; do t=$(mktemp -dp $d); echo a > $t/f; mv $t $t.2; cat $t.2/f; mv $t.2/f moved; rmdir $t.2; done";
    works(&all_hosts(), "", &[], script);
}

#[test]
fn a_process_that_hides_its_memory_still_works() {
    let script = "python3 -Sc \"import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.mkdir('d'); \
                  os.write(os.open('f', os.O_WRONLY | os.O_CREAT, dir_fd=os.open('d', 0)), b'a')\"; cat d/f";
    works(&all_hosts(), "", &[], script);
}

#[test]
fn the_gate_has_no_limit_of_its_own_on_depth() {
    let script = "python3 -Sc \"
import os
for _ in range(40): os.mkdir('d' * 250); os.chdir('d' * 250)
open('f', 'w').write('deep'); os.rename('f', 'g'); os.chmod('g', 0o600); os.symlink('g', 'l'); print(open('l').read())\"; rm -r ddd*";
    works(&hosts_with_gate(), "", &[], script);
}

#[test]
fn a_default_acl_and_the_umask_apply_as_outside() {
    let script = "umask 077; touch a; (umask 0; touch b); mkdir d; python3 -Sc \"
import os, struct
entries = [(1, 7), (4, 7), (32, 5)]
os.setxattr('d', 'system.posix_acl_default', struct.pack('I', 2) + b''.join(struct.pack('HHi', *e, -1) for e in entries))\"
touch d/c; stat -c %a a b d d/c";
    works(&hosts_with_gate(), "", &[], script);
}
