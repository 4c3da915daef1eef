//! Links the commands so that they start quickly.

use std::process::Command;

/// Whether the machine's C compiler does the linking, and has the unwinder as a static library.
fn has_static_unwinder() -> bool {
    let found = Command::new("cc")
        .arg("-print-file-name=libgcc_eh.a")
        .output();
    std::env::var("HOST") == std::env::var("TARGET")
        && std::env::var_os("RUSTC_LINKER").is_none()
        && found.is_ok_and(|output| output.stdout.starts_with(b"/"))
}

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu"))
        && std::env::var("CARGO_CFG_TARGET_FEATURE")
            .is_ok_and(|features| !features.contains("crt-static"))
    {
        // Relocating the program would cost each run a quarter of its time.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // Loading the unwinder as a shared library would cost 0.1 ms.
        if has_static_unwinder() {
            println!(
                "cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state"
            );
        }
    }
}
