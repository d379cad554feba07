//! Turns the README and each page of `docs` into Rust, for `src/lib.rs` to include.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The variables that a block may use without making them.
const GIVEN: &str =
    "command: Command, session: Session, ask: Message, deadline: Instant, patience: Duration";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../../README.md");
    println!("cargo::rerun-if-changed=../../docs");
    let mut pages = vec![PathBuf::from("../../README.md")];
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
/// page's own line.
fn code_of(page: &Path) -> io::Result<Option<String>> {
    let (mut code, mut in_block) = (String::new(), false);
    for line in fs::read_to_string(page)?.lines() {
        match line.trim().strip_prefix("```") {
            Some(_) if in_block => {
                code += "}; Ok(()) } };";
                in_block = false;
            }
            Some(language) if language.trim_start().starts_with("rust") => {
                code += &format!("const _: () = {{ async fn block({GIVEN}) -> Fallible {{ {{");
                in_block = true;
            }
            None if in_block => code += line,
            _ => {}
        }
        code.push('\n');
    }
    Ok((!code.trim().is_empty()).then_some(code))
}
