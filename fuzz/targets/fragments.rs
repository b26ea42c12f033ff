#![no_main]

libfuzzer_sys::fuzz_target!(|input: playpen_fuzz::fragments::Input| playpen_fuzz::fragments::check(input));
