//! Runs each `console` block of the README and the docs, and compares what it prints.
//!
//! In a block, a command follows `$ `, and goes on in lines that begin with `> `. All other lines
//! are the expected output, from stdout and stderr together, in which `…` stands for any text. So do
//! the [`EXAMPLE_VALUES`], which make a page easier to read.

#![cfg(unix)]

mod common;

use std::path::{Path, PathBuf};
use std::{env, fs};

use common::{HAS_LINUX_AIDS, Process, Sandbox, UNWEDGE};

/// Pids, the home folder, and a time that depends on how late a timer fires.
const EXAMPLE_VALUES: [&str; 4] = ["4242", "4243", "/home/you", "for 1s;"];

/// A recipe with one of these shows what a sleeping process waits for, which only Linux tells.
const LINUX_DIAGNOSES: [&str; 3] = ["waiting for", "waiting to", "(sleeping)"];

#[derive(Default)]
struct Recipe {
    script: String,
    expected: String,
}

fn recipes_in(page: &str) -> Vec<Recipe> {
    let mut recipes = Vec::new();
    let mut lines = page.lines();
    while lines.any(|line| line == "```console") {
        let mut recipe = Recipe::default();
        for line in lines.by_ref().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ").or(line.strip_prefix("> ")) {
                Some(command) => recipe.script += &format!("{command}\n"),
                None => recipe.expected += &format!("{line}\n"),
            }
        }
        recipes.push(recipe);
    }
    recipes
}

fn run(script: &str) -> String {
    let sandbox = Sandbox::new();
    let printed = sandbox.home().join(".printed");
    let file = fs::File::create(&printed).unwrap();
    let folder = Path::new(UNWEDGE).parent().unwrap().display();

    let mut bash = sandbox.command("bash");
    bash.args(["-c", script]).env("PATH", format!("{folder}:{}", env::var("PATH").unwrap()));
    Process::spawn(bash.stdout(file.try_clone().unwrap()).stderr(file)).finish();
    fs::read_to_string(printed).unwrap()
}

fn matches(expected: &str, actual: &str) -> bool {
    let Some((literal, pattern)) = expected.split_once('…') else { return expected == actual };
    let Some(rest) = actual.strip_prefix(literal) else { return false };
    (0..=rest.len()).any(|skipped| rest.get(skipped..).is_some_and(|rest| matches(pattern, rest)))
}

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

#[test]
fn each_recipe_prints_what_its_page_shows() {
    let mut count = 0;
    for page in pages() {
        for Recipe { script, expected } in recipes_in(&fs::read_to_string(&page).unwrap()) {
            if !HAS_LINUX_AIDS && LINUX_DIAGNOSES.iter().any(|words| expected.contains(words)) {
                continue;
            }
            let actual = run(&script);
            let expected =
                EXAMPLE_VALUES.iter().fold(expected, |text, value| text.replace(value, "…"));
            assert!(matches(&expected, &actual), "{}:\n{script}printed:\n{actual}", page.display());
            count += 1;
        }
    }
    assert!(count >= 10, "only {count} recipes were found");
}

#[test]
fn other_output_does_not_match() {
    assert!(matches("a…c\n", "a\nb c\n"));
    assert!(!matches("a…c\n", "a b\n"));
    assert!(!matches("a\n", "a\nb\n"));
}
