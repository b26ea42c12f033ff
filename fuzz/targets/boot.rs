#![no_main]

libfuzzer_sys::fuzz_target!(|steps: Vec<playpen_fuzz::boot::Step>| playpen_fuzz::boot::check(steps));
