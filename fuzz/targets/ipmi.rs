#![no_main]

libfuzzer_sys::fuzz_target!(|steps: Vec<(u8, Vec<u8>)>| playpen_ipmi::testing::play(&steps));
