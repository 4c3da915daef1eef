//! Links the commands at a fixed address. Relocating them would cost each run a quarter of its time.

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu"))
        && std::env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| !all.contains("crt-static"))
    {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
