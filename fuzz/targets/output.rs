#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| drover_fuzz::output(input));
