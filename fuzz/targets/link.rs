#![no_main]

libfuzzer_sys::fuzz_target!(|input: playpen_fuzz::link::Input| playpen_fuzz::link::check(input));
