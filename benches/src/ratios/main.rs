//! Runs the benchmarks, and prints each figure beside its peer's and its target.

mod plot;
mod release;
mod table;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use table::{Measure, ROWS, Row, Target};
use unwedge_benches::ROUND;

/// A shared machine changes speed from one second to the next, so each figure is the median of
/// several short rounds, in which we and the peers take turns.
const ROUNDS: usize = 7;

const USAGE: &str = "\
usage: cargo run -p unwedge-benches -- [OPTION]
  (none)          run every benchmark, then print the ratios
  BENCH [FILTER]  run one bench target, or those of its benchmarks that match
  --show          print the ratios of the last results
  --plot          print the last cost against pending asks, as SVG";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let done = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => measure("*", ""),
        ["--show"] => show(),
        ["--plot"] => plot(),
        [bench] if !bench.starts_with('-') => measure(bench, ""),
        [bench, filter] => measure(bench, filter),
        _ => Err(USAGE.into()),
    };
    done.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn measure(bench: &str, filter: &str) -> Result<(), String> {
    // By itself, so that the peers' features do not leak into the command.
    cargo(&["build", "--release", "-p", "unwedge"], 0)?;
    let released =
        release::package(&results()?.join("release")).map_err(|error| error.to_string())?;
    for round in 0..ROUNDS {
        cargo(&["bench", "-p", "unwedge-benches", "--bench", bench, "--", filter], round)?;
        if ["*", "ledger"].contains(&bench) {
            cargo(
                &["bench", "--manifest-path", &released.to_string_lossy(), "--", "released/10$"],
                round,
            )?;
        }
    }
    show()
}

fn cargo(args: &[&str], round: usize) -> Result<(), String> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.env("CRITERION_HOME", results()?.join(round.to_string())).env(ROUND, round.to_string());
    match cargo.args(args).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("cargo {}: {status}", args.join(" "))),
        Err(error) => Err(format!("cannot start cargo: {error}")),
    }
}

fn results() -> Result<PathBuf, String> {
    let program = env::current_exe().map_err(|error| error.to_string())?;
    Ok(program.ancestors().nth(2).ok_or("run this through cargo")?.join("criterion"))
}

fn show() -> Result<(), String> {
    let results = results()?;
    let mut table = String::from("| Work | Figure | Beside | Result | Target |\n");
    table += "| --- | --- | --- | --- | --- |\n";
    for row in ROWS {
        let cells = cells(row, &results).unwrap_or("not run | | |".into());
        table += &format!("| {} | {cells} |\n", row.work);
    }
    io::stdout().write_all(table.as_bytes()).map_err(|error| error.to_string())
}

fn plot() -> Result<(), String> {
    let results = results()?;
    print!("{}", plot::svg(|id| figure(&results, id)).ok_or("run the benchmarks first")?);
    Ok(())
}

fn cells(row: &Row, results: &Path) -> Option<String> {
    let ours = figure(results, row.id)?;
    let ratio = |peer, name, ratio: fn(f64, f64) -> f64, unit| {
        let theirs = figure(results, peer)?;
        Some((format!("{} | {name}, {}", time(ours), time(theirs)), ratio(ours, theirs), unit))
    };
    let (figures, result, unit) = match row.measure {
        Measure::Cost(peer, name) => ratio(peer, name, |ours, theirs| ours / theirs, "× the time")?,
        Measure::Speed(peer, name) => ratio(peer, name, |ours, theirs| theirs / ours, "× as fast")?,
        Measure::Extra(peer, name) => {
            ratio(peer, name, |ours, theirs| (ours - theirs) / 1e6, " ms more")?
        }
        Measure::Alone(scale, unit) => (" | ".into(), ours / scale, unit),
    };
    let missed = |met| if met { "" } else { ", **missed**" };
    let target = match row.target {
        Target::AtMost(limit) => format!("≤ {limit}{}", missed(result <= limit)),
        Target::AtLeast(limit) => format!("≥ {limit}{}", missed(result >= limit)),
        Target::None => String::new(),
    };
    Some(format!("{figures} | {}{unit} | {target}", digits(result)))
}

/// The median of the rounds that have this figure.
fn figure(results: &Path, id: &str) -> Option<f64> {
    let rounds =
        (0..ROUNDS).filter_map(|round| figure_of_round(&results.join(round.to_string()), id));
    let mut figures: Vec<f64> = rounds.collect();
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

/// A recorded figure, or else criterion's median in nanoseconds.
fn figure_of_round(results: &Path, id: &str) -> Option<f64> {
    let read = |file| fs::read_to_string(results.join(id).join(file)).ok();
    if let Some(recorded) = read("figure") {
        return recorded.parse().ok();
    }
    let estimates: serde_json::Value = serde_json::from_str(&read("new/estimates.json")?).ok()?;
    estimates["median"]["point_estimate"].as_f64()
}

fn time(nanos: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| nanos >= *scale).unwrap_or((1.0, "ns"));
    format!("{} {unit}", digits(nanos / scale))
}

/// Three digits, or two below 1. The machine's noise is worth no more.
fn digits(figure: f64) -> String {
    let decimals = match figure {
        0.0 | 99.95.. => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{figure:.decimals$}")
}
