//! Provides the file that a cut result names, and keeps masked secrets out of it.
//!
//! The result invites the model to read that file, so the file should not show what the result
//! masks. Usually it is the run's spill file, which has both streams as they were printed. That
//! file cannot be masked after the fact: it mixes stderr with stdout, whose data must not change.
//! So if there is a secret, the spill file is deleted, and the model gets a file with the report's
//! own masked text instead.
//!
//! Masking sees only the report's text, which lacks the middle of a long stream, and a terminal's
//! escape sequences. If anything was left out of a masked stream, the spill file is searched too,
//! line by line. That search errs on the safe side: a secret in stdout counts as well, and so does a
//! file in which the streams have mixed within a line, as that may have split a secret in two.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use unwedge_cli_common::disk;
use unwedge_core::run::internal::{Form, Transcript};
use unwedge_core::run::{Capture, Keep, Stream};
use unwedge_tokio::Spill;

use super::Runner;
use super::launch::TempFiles;
use super::result::{FinishedRun, SecretsFound};
use crate::secrets::Secrets;
use crate::spills::Saved;

/// How long searching a spill file may take, and how long keeping it. The model waits for its
/// result meanwhile, so this is short. The exact length is a guess.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest line that is searched for secrets, which bounds the memory for the search. A
/// file with a longer line counts as having a secret. The size is a generous guess.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Saves the output of `run` beyond the run's end. A spill file that is kept is taken out of
/// `files`.
pub async fn save_output(runner: &Runner, run: &FinishedRun<'_>, files: &mut TempFiles) -> Saved {
    // There is no spill file if `launch` could not create one, and then no other file is tried.
    let Some(spill) = run.report.spill() else { return Saved::Nothing };
    let is_spill_safe = match run.secrets_found {
        SecretsFound::Yes => false,
        SecretsFound::No => true,
        SecretsFound::NotInKeptText => is_spill_free_of_secrets(spill, &runner.secrets).await,
    };

    if is_spill_safe {
        keep_spill_file(runner, spill, files).await
    } else {
        save_masked_text(runner, run).await
    }
}

async fn keep_spill_file(runner: &Runner, spill: &Spill, files: &mut TempFiles) -> Saved {
    let Some(file) = files.spill.take() else { return Saved::Nothing };
    let spills = runner.spills.clone();
    let size = spill.written();
    // Keeping the file may delete older ones. If that is slow, it goes on while the result is sent.
    disk::within(DISK_TIMEOUT, move || spills.keep(file, size)).await;

    let path = spill.path().to_owned();
    if spill.is_truncated() { Saved::Start { path, bytes: size } } else { Saved::All(path) }
}

async fn save_masked_text(runner: &Runner, run: &FinishedRun<'_>) -> Saved {
    let Some(path) = runner.spills.save(Arc::new(run.masked_output())).await else {
        return Saved::Nothing;
    };
    if run.report.stdout().is_truncated() || run.report.stderr().is_truncated() {
        Saved::Ends(path)
    } else {
        Saved::All(path)
    }
}

/// A file that cannot be searched to its end in time counts as having a secret.
async fn is_spill_free_of_secrets(spill: &Spill, secrets: &Secrets) -> bool {
    if spill.has_mixed_lines() {
        return false;
    }
    let path = spill.path().to_owned();
    let secrets = secrets.clone();
    let searched = disk::within(DISK_TIMEOUT, move || is_free_of_secrets(&path, &secrets)).await;
    matches!(searched, Some(Ok(true)))
}

/// Searches the file line by line, since no secret that is masked spans lines.
fn is_free_of_secrets(path: &Path, secrets: &Secrets) -> io::Result<bool> {
    let mut file = BufReader::new(File::open(path)?);
    let mut line = Vec::new();
    loop {
        line.clear();
        let length = file.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if length == 0 {
            return Ok(true);
        }

        // A secret could straddle the pieces of a line that is too long.
        let is_too_long = length as u64 == MAX_LINE_BYTES;
        if is_too_long || line_has_secret(&line, secrets) {
            return Ok(false);
        }
    }
}

/// Whether `line` has a secret, either as it is or as a terminal would show it. Each form can hide
/// what the other shows: a colour escape may split `API_KEY` from `=hunter2`, and a link's escape
/// may hold a URL with a password.
fn line_has_secret(line: &[u8], secrets: &Secrets) -> bool {
    let has_secret = |text: &str| secrets.mask(text) != text;
    if has_secret(&String::from_utf8_lossy(line)) {
        return true;
    }
    let has_controls = line.trim_ascii_end().iter().any(u8::is_ascii_control);
    has_controls && has_secret(&clean(line))
}

/// The text of `line` after the same cleaning that a result for a model gets.
fn clean(line: &[u8]) -> String {
    let capture = Capture::new(MAX_LINE_BYTES as usize, Keep::Ends);
    let mut transcript = Transcript::new(capture, Form::Clean);
    transcript.push(Stream::Stderr, line);
    transcript.close();
    transcript.output(Stream::Stderr).text()
}
