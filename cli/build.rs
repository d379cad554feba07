//! Links the release binary at a fixed address on Linux.
//!
//! The MCP server's dependencies bring some 20,000 relocations. As a position-independent program,
//! every `unwedge run` would pay for them at its start, and every idle broker in memory.

use std::env;

fn main() {
    let is = |name: &str, value: &str| env::var(name).is_ok_and(|actual| actual == value);
    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let dynamic_glibc = is("CARGO_CFG_TARGET_ENV", "gnu") && !features.contains("crt-static");
    if is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") && dynamic_glibc {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
