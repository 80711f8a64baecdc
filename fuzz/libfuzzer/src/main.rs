//! Hands libFuzzer's inputs to the target that scripts/fuzz has chosen.
#![no_main]

thread_local!(static CHECK: ringfence_fuzz::Check = ringfence_fuzz::chosen());

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK.with(|check| check(input)));
