#![no_main]

libfuzzer_sys::fuzz_target!(|input: playpen_fuzz::coalesce::Input| playpen_fuzz::coalesce::check(input));
