//! Compiles a table of verdicts to classic BPF.
//!
//! seccompiler has no verdict for the gate, allows one verdict per filter and tests calls one after
//! another. This emits one binary search, which is also what keeps loading it quick.

use std::collections::BTreeMap;

use ringfence_sys::libc;
use ringfence_sys::seccomp::Instruction;
use rustix::io::Errno;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xc000_00b7;

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Gate,
    Fail(Errno),
    /// Return success and do nothing.
    Skip,
    /// Tests the low 32 bits of an argument, which is all that the kernel reads of an `int`.
    When {
        argument: u32,
        mask: u32,
        cases: Vec<(u32, Verdict)>,
        otherwise: Box<Verdict>,
    },
}

impl Verdict {
    pub fn switch(argument: u32, cases: impl IntoIterator<Item = (u32, Self)>, otherwise: Self) -> Self {
        Self::masked(argument, u32::MAX, cases, otherwise)
    }

    pub fn masked(
        argument: u32,
        mask: u32,
        cases: impl IntoIterator<Item = (u32, Self)>,
        otherwise: Self,
    ) -> Self {
        Self::When { argument, mask, cases: cases.into_iter().collect(), otherwise: Box::new(otherwise) }
    }

    pub fn if_any_bit(argument: u32, bits: u32, then: Self, otherwise: Self) -> Self {
        Self::masked(argument, bits, [(0, otherwise)], then)
    }

    fn code(&self) -> Vec<Instruction> {
        let result = |value| vec![statement(libc::BPF_RET | libc::BPF_K, value)];
        match self {
            Self::Allow => result(libc::SECCOMP_RET_ALLOW),
            Self::Gate => result(libc::SECCOMP_RET_USER_NOTIF),
            Self::Fail(errno) => result(libc::SECCOMP_RET_ERRNO | errno.raw_os_error().cast_unsigned()),
            Self::Skip => result(libc::SECCOMP_RET_ERRNO),
            Self::When { argument, mask, cases, otherwise } => {
                let mut code = vec![load(ARGUMENTS + 8 * argument)];
                code.extend(
                    (*mask != u32::MAX)
                        .then(|| statement(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, *mask)),
                );
                for (value, verdict) in cases {
                    code.extend(guarded(libc::BPF_JEQ, *value, true, verdict.code()));
                }
                code.extend(otherwise.code());
                code
            }
        }
    }
}

fn statement(code: u32, k: u32) -> Instruction {
    Instruction { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> Instruction {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// Runs `block`, which must end in a verdict, if the comparison comes out as `wanted`.
fn guarded(comparison: u32, k: u32, wanted: bool, block: Vec<Instruction>) -> Vec<Instruction> {
    let jump = |enter: u8, skip: u8| {
        let (jt, jf) = if wanted { (enter, skip) } else { (skip, enter) };
        Instruction { jt, jf, ..statement(libc::BPF_JMP | comparison | libc::BPF_K, k) }
    };
    let mut code = match u8::try_from(block.len()) {
        Ok(length) => vec![jump(0, length)],
        Err(_) => vec![jump(1, 0), statement(libc::BPF_JMP | libc::BPF_JA, block.len() as u32)],
    };
    code.extend(block);
    code
}

/// Each range runs from its number up to the next range's.
fn search(ranges: &[(u32, &Verdict)]) -> Vec<Instruction> {
    if let [(_, verdict)] = ranges {
        return verdict.code();
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    let mut code = guarded(libc::BPF_JGE, high[0].0, false, search(low));
    code.extend(search(high));
    code
}

/// Calls that `table` lacks fail with `ENOSYS`. So do all calls through another entry point: 32-bit
/// ones have another architecture, and x32 ones have numbers above the table.
pub fn compile(table: &BTreeMap<u32, Verdict>) -> Vec<Instruction> {
    let unknown = Verdict::Fail(Errno::NOSYS);
    let end = table.keys().last().map_or(0, |last| last + 1);
    let mut ranges: Vec<_> =
        (0..=end).map(|number| (number, table.get(&number).unwrap_or(&unknown))).collect();
    ranges.dedup_by_key(|(_, verdict)| *verdict);
    let mut code = vec![load(ARCH)];
    code.extend(guarded(libc::BPF_JEQ, AUDIT_ARCH, false, unknown.code()));
    code.push(load(NUMBER));
    code.extend(search(&ranges));
    code
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn interpret(code: &[Instruction], arch: u32, number: u32, argument: u32) -> u32 {
        let (mut at, mut register) = (0, 0);
        loop {
            let Instruction { code: operation, jt, jf, k } = code[at];
            let branch = |taken| usize::from(if taken { jt } else { jf });
            at += 1;
            match operation {
                0x20 => register = [number, arch, argument][(k as usize / 4).min(2)],
                0x54 => register &= k,
                0x05 => at += k as usize,
                0x15 => at += branch(register == k),
                0x35 => at += branch(register >= k),
                0x06 => return k,
                other => panic!("unexpected instruction {other:#x}"),
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 32, ..Default::default() })]

        #[test]
        fn the_program_gives_each_call_its_verdict(kinds in prop::collection::btree_map(0..500_u32, 0..3_u8, 1..400)) {
            let verdicts = [Verdict::Allow, Verdict::Gate, Verdict::if_any_bit(0, 6, Verdict::Gate, Verdict::Allow)];
            let code = compile(&kinds.iter().map(|(&number, &kind)| (number, verdicts[usize::from(kind)].clone())).collect());
            let unknown = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
            for (number, argument) in (0..520).flat_map(|number| [(number, 1), (number, 4)]) {
                let expected = match (kinds.get(&number), argument) {
                    (None, _) => unknown,
                    (Some(1), _) | (Some(2), 4) => libc::SECCOMP_RET_USER_NOTIF,
                    _ => libc::SECCOMP_RET_ALLOW,
                };
                prop_assert_eq!(interpret(&code, AUDIT_ARCH, number, argument), expected);
                prop_assert_eq!(interpret(&code, AUDIT_ARCH, number | 0x4000_0000, argument), unknown);
                prop_assert_eq!(interpret(&code, 0x4000_0003, number, argument), unknown);
            }
        }
    }
}
