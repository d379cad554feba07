//! Turns each page of `docs` into Rust, for `src/lib.rs` to include.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The variables that a block may use without making them.
const GIVEN: &str = "command: Command, session: Session, ask: Message";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = Vec::new();
    for entry in fs::read_dir("../../docs")? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }

    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let mut includes = String::new();
    for page in pages {
        if let Some(code) = code_of(&page)? {
            let file = format!("{}.rs", page.file_name().unwrap().display());
            fs::write(out.join(&file), code)?;
            includes += &format!("include!({file:?});\n");
        }
    }
    assert!(!includes.is_empty(), "no page has a Rust block");
    fs::write(out.join("pages.rs"), includes)
}

/// The page's Rust blocks, if it has any. Each stays on its lines, so that an error names the
/// page's own line. A block that is the first of its page, in any language, becomes a test.
fn code_of(page: &Path) -> io::Result<Option<String>> {
    let name = page.file_stem().unwrap().to_string_lossy().replace('-', "_");
    let mut code = String::new();
    let mut is_first_fence = true;
    // While in a Rust block: the code that closes it.
    let mut closing = None;

    for line in fs::read_to_string(page)?.lines() {
        match (line.trim().strip_prefix("```"), closing) {
            (Some(_), Some(end)) => {
                code += end;
                closing = None;
            }
            (Some("rust"), None) if is_first_fence => {
                code += &format!("#[tokio::test] async fn {name}() -> Fallible {{ {{");
                closing = Some("}; Ok(()) }");
            }
            (Some("rust"), None) => {
                code += &format!("const _: () = {{ async fn block({GIVEN}) -> Fallible {{ {{");
                closing = Some("}; Ok(()) } };");
            }
            (None, Some(_)) => code += line,
            _ => {}
        }
        is_first_fence &= !line.trim().starts_with("```");
        code.push('\n');
    }
    Ok((!code.trim().is_empty()).then_some(code))
}
