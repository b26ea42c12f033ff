#![no_main]

libfuzzer_sys::fuzz_target!(|input: playpen_fuzz::headers::Input<'_>| playpen_fuzz::headers::check(input));
