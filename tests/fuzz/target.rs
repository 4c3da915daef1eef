#![no_main]

#[path = "../it/support/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match std::env::var("PARSER").as_deref() {
    Ok("blocks") => parsers::blocks(bytes),
    Ok("manifests") => parsers::manifests(bytes),
    _ => parsers::mentions(bytes),
});
