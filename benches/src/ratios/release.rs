//! A package that builds the ledger's benchmark against 0.1.0, which it takes from git.

use std::path::{Path, PathBuf};
use std::{fs, io};

const COMMIT: &str = "6cc35c7";

/// Writes it into `folder`, and gives its manifest.
pub fn package(folder: &Path) -> io::Result<PathBuf> {
    let benches = env!("CARGO_MANIFEST_DIR");
    let root = Path::new(benches).join("..").canonicalize()?;
    let manifest = format!(
        r#"
        package = {{ name = "released", edition = "2024" }}
        workspace = {{}}
        bench = [{{ name = "released", path = "{benches}/benches/ledger.rs", harness = false }}]
        profile.release = {{ codegen-units = 1, lto = "fat" }}

        [dependencies]
        criterion = {{ version = "*", default-features = false }}
        unwedge-benches.path = "{benches}"
        unwedge-core = {{ git = "file://{}", rev = "{COMMIT}" }}
        "#,
        root.display()
    );
    fs::create_dir_all(folder)?;
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    Ok(folder.join("Cargo.toml"))
}
