#![no_main]

libfuzzer_sys::fuzz_target!(|input: playpen_fuzz::segment::Input| playpen_fuzz::segment::check(input));
