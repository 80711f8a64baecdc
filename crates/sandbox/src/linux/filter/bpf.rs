//! Compiles a table of verdicts to classic BPF.
//!
//! seccompiler has no verdict for the gate, allows one verdict per filter and tests calls one after
//! another. This emits one binary search, which is also what keeps loading it quick.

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

/// What the filter does with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    /// Suspend the call, and notify the gate.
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
    /// The verdict of the case that equals the argument with this index.
    pub fn switch(
        argument: u32,
        cases: impl IntoIterator<Item = (u32, Self)>,
        otherwise: Self,
    ) -> Self {
        Self::masked(argument, u32::MAX, cases, otherwise)
    }

    /// Like [`Self::switch`], comparing only the bits in `mask`.
    pub fn masked(
        argument: u32,
        mask: u32,
        cases: impl IntoIterator<Item = (u32, Self)>,
        otherwise: Self,
    ) -> Self {
        Self::When {
            argument,
            mask,
            cases: cases.into_iter().collect(),
            otherwise: Box::new(otherwise),
        }
    }

    pub fn if_any_bit(argument: u32, bits: u32, then: Self, otherwise: Self) -> Self {
        Self::masked(argument, bits, [(0, otherwise)], then)
    }

    fn emit(&self, code: &mut Vec<Instruction>) {
        let result = match self {
            Self::Allow => libc::SECCOMP_RET_ALLOW,
            Self::Gate => libc::SECCOMP_RET_USER_NOTIF,
            Self::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno.raw_os_error().cast_unsigned(),
            Self::Skip => libc::SECCOMP_RET_ERRNO,
            Self::When {
                argument,
                mask,
                cases,
                otherwise,
            } => {
                code.push(load(ARGUMENTS + 8 * argument));
                if *mask != u32::MAX {
                    code.push(statement(
                        libc::BPF_ALU | libc::BPF_AND | libc::BPF_K,
                        *mask,
                    ));
                }
                for (value, verdict) in cases {
                    guard(code, libc::BPF_JEQ, *value, true, |code| verdict.emit(code));
                }
                return otherwise.emit(code);
            }
        };
        code.push(statement(libc::BPF_RET | libc::BPF_K, result));
    }
}

fn statement(code: u32, k: u32) -> Instruction {
    Instruction {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

fn load(offset: u32) -> Instruction {
    statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset)
}

/// Runs `block`, which must end in a verdict, if the comparison comes out as `wanted`.
fn guard(
    code: &mut Vec<Instruction>,
    comparison: u32,
    k: u32,
    wanted: bool,
    block: impl FnOnce(&mut Vec<Instruction>),
) {
    let test = code.len();
    code.push(statement(libc::BPF_JMP | comparison | libc::BPF_K, k));
    block(code);
    let length = code.len() - test - 1;
    // How many instructions the test jumps over to enter the block, and to skip it.
    let (enter, skip) = match u8::try_from(length) {
        Ok(length) => (0, length),
        Err(_) => {
            // A conditional jump has an offset of 8 bits, so a longer block is skipped by an unconditional one.
            code.insert(
                test + 1,
                statement(libc::BPF_JMP | libc::BPF_JA, length as u32),
            );
            (1, 0)
        }
    };
    (code[test].jt, code[test].jf) = if wanted { (enter, skip) } else { (skip, enter) };
}

/// Emits a binary search on the call's number. Each range runs from its number up to the next range's.
fn search(code: &mut Vec<Instruction>, ranges: &[(u32, &Verdict)]) {
    if let [(_, verdict)] = ranges {
        return verdict.emit(code);
    }
    let (low, high) = ranges.split_at(ranges.len() / 2);
    guard(code, libc::BPF_JGE, high[0].0, false, |code| {
        search(code, low)
    });
    search(code, high);
}

/// A later row for a call replaces an earlier one, and a call without a row fails with `ENOSYS`. So does
/// every call through another entry point: 32-bit ones have another architecture, x32 ones high numbers.
pub fn compile<'a>(rows: impl Iterator<Item = (u32, &'a Verdict)>) -> Vec<Instruction> {
    let unknown = Verdict::Fail(Errno::NOSYS);
    let mut table = Vec::with_capacity(512);
    for (number, verdict) in rows {
        table.resize(table.len().max(number as usize + 1), &unknown);
        table[number as usize] = verdict;
    }
    table.push(&unknown);
    let starts =
        |&(number, verdict): &(u32, &Verdict)| number == 0 || table[number as usize - 1] != verdict;
    let ranges: Vec<_> = (0..).zip(table.iter().copied()).filter(starts).collect();
    let mut code = Vec::with_capacity(512);
    code.push(load(ARCH));
    guard(&mut code, libc::BPF_JEQ, AUDIT_ARCH, false, |code| {
        unknown.emit(code)
    });
    code.push(load(NUMBER));
    search(&mut code, &ranges);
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
            let Instruction {
                code: operation,
                jt,
                jf,
                k,
            } = code[at];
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
            let code = compile(kinds.iter().map(|(&number, &kind)| (number, &verdicts[usize::from(kind)])));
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
