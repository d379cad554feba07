//! [`Workspace`]: a client's files while they are being edited, and the record of our changes to them.
//!
//! All files are read and edited in memory, and all new contents are put on disk, before the first file is
//! replaced. So a file that cannot be parsed or written stops the set-up with nothing changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use unwedge_tokio::Inert;

use super::clients::{Client, Plan};
use super::document::{Document, Format};
use super::edits::{Change, Config, Conflict, Edit};
use super::files::{self, Home, Replacement, file_error, follow_links, is_executable};
use crate::exit::Failure;

/// Where each client has a folder of ours, in the user's data folder.
pub(super) const OWN_FOLDERS: &str = "unwedge/setup";

const RECORD_FILE: &str = "changes.json";
const RECORD_VERSION: u32 = 1;

/// A config may come to hold secrets, and the record may hold replaced ones.
const PRIVATE_MODE: u32 = 0o600;
const PROGRAM_MODE: u32 = 0o755;

const NOTHING_CHANGED: &str = "No file was changed.";

/// What `--undo` needs to know.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Record {
    version: u32,
    changes: BTreeMap<PathBuf, Vec<Change>>,
    /// The files and folders that were not there before us.
    created: BTreeSet<PathBuf>,
}

/// How a file differs from the plan.
#[derive(Debug)]
pub(super) struct Difference {
    /// Its path, for showing.
    pub(super) file: String,
    pub(super) purposes: Vec<String>,
    /// The keys of the user's values that give way to ours.
    pub(super) replaced: Vec<String>,
}

#[derive(Debug)]
struct OpenFile {
    /// The text on disk, or `None` if the file is missing.
    text_on_disk: Option<String>,
    config: Config,
}

impl OpenFile {
    fn has_changed(&self, path: &Path) -> bool {
        self.config.document.text()
            != self.text_on_disk.as_deref().unwrap_or(Format::of(path).empty_text())
    }
}

#[derive(Debug)]
pub(super) struct Workspace<'a> {
    home: &'a Home,
    /// Our folder for this client, with the record, the launcher, and perhaps a copy of the program.
    own_folder: PathBuf,
    /// As it is on disk, or `None` if there is none.
    record_text: Option<String>,
    /// The changes to the files that are open are in those files, and not here.
    record: Record,
    files: BTreeMap<PathBuf, OpenFile>,
    /// The programs in our folder that [`Self::apply`] has found missing or out of date.
    outdated: Vec<OwnFile>,
}

impl<'a> Workspace<'a> {
    pub(super) fn open(home: &'a Home, client: Client) -> Result<Self, Failure> {
        let own_folder = home
            .folder("XDG_DATA_HOME", ".local/share")
            .join(OWN_FOLDERS)
            .join(client.profile_name(home));
        let path = own_folder.join(RECORD_FILE);
        let record_text = files::read(&path).map_err(|error| unusable(&path, error))?;
        let record = match &record_text {
            Some(text) => serde_json::from_str(text).map_err(|error| unusable(&path, error))?,
            None => Record { version: RECORD_VERSION, ..Record::default() },
        };
        if record.version > RECORD_VERSION {
            return Err(unusable(&path, "a later version of unwedge has written it"));
        }
        Ok(Self {
            home,
            own_folder,
            record_text,
            record,
            files: BTreeMap::new(),
            outdated: Vec::new(),
        })
    }

    pub(super) fn own_folder(&self) -> &Path {
        &self.own_folder
    }

    pub(super) fn has_record(&self) -> bool {
        self.record_text.is_some()
    }

    /// Opens a file, unless it is open already. A missing one is empty.
    pub(super) fn config(&mut self, path: &Path) -> Result<&mut Config, Failure> {
        if !self.files.contains_key(path) {
            let format = Format::of(path);
            let text_on_disk = files::read(path).map_err(|error| unusable(path, error))?;
            let text = text_on_disk.clone().unwrap_or_else(|| format.empty_text().into());
            let document = Document::parse(format, text).map_err(|error| unusable(path, error))?;
            let changes = self.record.changes.remove(path).unwrap_or_default();
            self.files.insert(
                path.into(),
                OpenFile { text_on_disk, config: Config { document, changes } },
            );
        }
        Ok(&mut self.files.get_mut(path).expect("it is open").config)
    }

    /// Edits the configs in memory, and returns how the files on disk differ from the plan.
    pub(super) fn apply(&mut self, plan: &Plan) -> Result<Vec<Difference>, Failure> {
        for part in &plan.parts {
            self.config(&part.path)?;
        }

        let mut differences = Vec::new();
        for (path, file) in &mut self.files {
            let parts = || plan.parts.iter().filter(|part| part.path == *path);
            let config = &mut file.config;
            let earlier_changes = config.changes.clone();
            let edits: Vec<&Edit> = parts().flat_map(|part| &part.edits).collect();
            config.revert_unneeded(&edits).map_err(|error| unusable(path, error))?;

            let mut purposes = Vec::new();
            for part in parts() {
                let text_before = config.document.text().to_owned();
                for edit in &part.edits {
                    config.apply(edit).map_err(|error| unusable(path, error))?;
                }
                if config.document.text() != text_before && !purposes.contains(&part.purpose) {
                    purposes.push(part.purpose.clone());
                }
            }

            let mut replaced = Vec::new();
            for change in config.changes.iter().filter(|change| !earlier_changes.contains(change)) {
                if let Change::Set { keys, before: Some(_), .. } = change {
                    replaced.push(keys.join("."));
                }
            }
            if file.has_changed(path) {
                if purposes.is_empty() {
                    purposes.push("the removal of an outdated part".into());
                }
                differences.push(Difference { file: self.home.show(path), purposes, replaced });
            }
        }

        self.outdated = outdated_own_files(plan)?;
        for file in &self.outdated {
            let purposes = vec![file.purpose.into()];
            differences.push(Difference {
                file: self.home.show(&file.path),
                purposes,
                replaced: Vec::new(),
            });
        }
        Ok(differences)
    }

    /// Puts on disk what [`Self::apply`] has made.
    pub(super) fn save(mut self) -> Result<(), Failure> {
        let record_path = self.own_folder.join(RECORD_FILE);
        self.record.created.extend(missing_ancestors(&self.own_folder));
        for (path, file) in &self.files {
            if file.has_changed(path) {
                self.record.created.extend(missing_ancestors(&follow_links(path)));
            }
            // Even with no change, an undo must see whether the file names our folder.
            self.record.changes.insert(path.clone(), file.config.changes.clone());
        }

        // In this order, no crash leaves a change that is not recorded, or a config that names a missing file.
        let mut replacements = Vec::new();
        let record_text = serde_json::to_string_pretty(&self.record)
            .map_err(|error| unusable(&record_path, error))?;
        if self.record_text.as_ref() != Some(&record_text) {
            replacements.push(prepare(&record_path, record_text.as_bytes(), PRIVATE_MODE)?);
        }
        for file in &self.outdated {
            // A file that has lost its mode must not pass that on.
            if file.path.exists() && !is_executable(&file.path) {
                fs::remove_file(&file.path).map_err(|error| unusable(&file.path, error))?;
            }
            replacements.push(prepare(&file.path, &file.content, PROGRAM_MODE)?);
        }
        replacements.extend(self.prepare_configs()?);
        replacements.into_iter().try_for_each(Replacement::commit)
    }

    /// Takes back all that is recorded, and deletes our folder. Returns lines that tell of it.
    pub(super) fn undo(&mut self) -> Result<String, Failure> {
        let mut notes = String::new();
        for path in Vec::from_iter(self.record.changes.keys().cloned()) {
            let shown = self.home.show(&path);
            let config = self.config(&path)?;
            let text_before = config.document.text().to_owned();
            let conflicts = config.revert_all().map_err(|error| unusable(&path, error))?;
            for conflict in &conflicts {
                let (verb, keys, reason) = match conflict {
                    Conflict::Kept(keys) => ("Left", keys, "it has been changed since"),
                    Conflict::Dropped(keys) => {
                        ("Also removed", keys, "it was in our server's entry")
                    }
                };
                notes += &format!("{verb} `{}` in {shown}, as {reason}.\n", Inert(&keys.join(".")));
            }
            if conflicts.iter().any(|conflict| matches!(conflict, Conflict::Dropped(_))) {
                let copy = self.keep_copy(&text_before).map_err(|error| unusable(&path, error))?;
                notes += &format!("{shown} as it was is in {}.\n", self.home.show(&copy));
            }
        }
        self.prepare_configs()?.into_iter().try_for_each(Replacement::commit)?;

        let mut lines = String::new();
        for (path, file) in &self.files {
            let target = follow_links(path);
            let is_empty = matches!(file.config.document.text().trim(), "" | "{}");
            if is_empty && file.text_on_disk.is_some() && self.record.created.contains(&target) {
                fs::remove_file(&target).map_err(|error| file_error(&target, error))?;
                lines += &format!("Removed {}.\n", self.home.show(path));
            } else if file.has_changed(path) {
                lines += &format!("Restored {}.\n", self.home.show(path));
            }
        }

        Ok(lines + &self.remove_own_folder()? + &notes)
    }

    /// Saves a config's text beside our folder, in a new file that only this user can read.
    fn keep_copy(&self, text: &str) -> io::Result<PathBuf> {
        let folder = self.own_folder.parent().expect("it is in `OWN_FOLDERS`");
        let mut copy = tempfile::Builder::new().prefix("before-undo-").tempfile_in(folder)?;
        copy.write_all(text.as_bytes())?;
        copy.as_file().sync_all()?;
        Ok(copy.keep()?.1)
    }

    /// Returns a line that tells of it. If a config still needs a program in the folder, as a guarded server
    /// that was renamed does, only the record goes.
    fn remove_own_folder(&self) -> Result<String, Failure> {
        let shown = self.home.show(&self.own_folder);
        let prefix = self.own_folder.join("");
        let names_us =
            |file: &OpenFile| file.config.document.text().contains(&*prefix.to_string_lossy());
        if let Some((path, _)) = self.files.iter().find(|(_, file)| names_us(file)) {
            let record = self.own_folder.join(RECORD_FILE);
            fs::remove_file(&record).map_err(|error| file_error(&record, error))?;
            let file = self.home.show(path);
            return Ok(format!("Left {shown}, as {file} still names it. Take that out by hand.\n"));
        }

        fs::remove_dir_all(&self.own_folder)
            .map_err(|error| file_error(&self.own_folder, error))?;
        // Another client's set-up may have made the two above our own. Inner folders come first.
        let shared = self.own_folder.ancestors().skip(1).take(2);
        for folder in shared.chain(self.record.created.iter().rev().map(PathBuf::as_path)) {
            if let Err(error) = fs::remove_dir(folder) {
                tracing::debug!("{folder:?} is in use, or is no folder: {error}");
            }
        }
        Ok(format!("Removed {shown}.\n"))
    }

    fn prepare_configs(&self) -> Result<Vec<Replacement>, Failure> {
        let changed = || self.files.iter().filter(|(path, file)| file.has_changed(path));
        let mut replacements = Vec::new();
        for (path, file) in changed() {
            replacements.push(prepare(path, file.config.document.text().as_bytes(), PRIVATE_MODE)?);
        }
        // A running client rewrites its files, and takes no lock that we could share.
        for (path, file) in changed() {
            if files::read(path).map_err(|error| unusable(path, error))? != file.text_on_disk {
                return Err(unusable(path, "another program has just changed it, so try again"));
            }
        }
        Ok(replacements)
    }
}

/// A program in our own folder.
#[derive(Debug)]
struct OwnFile {
    path: PathBuf,
    purpose: &'static str,
    content: Vec<u8>,
}

fn outdated_own_files(plan: &Plan) -> Result<Vec<OwnFile>, Failure> {
    let mut own_files = Vec::new();
    if let Some(executable) = &plan.program.copy_of {
        let content = fs::read(executable).map_err(|error| unusable(executable, error))?;
        let purpose = "a copy of this program, as its own folder may not last";
        own_files.push(OwnFile { path: plan.program.path.clone().into(), purpose, content });
    }
    if let Some(launcher) = &plan.launcher {
        let content = launcher.script.clone().into();
        own_files.push(OwnFile {
            path: launcher.path.clone().into(),
            purpose: "the shell's launcher",
            content,
        });
    }
    own_files.retain(|file| {
        !is_executable(&file.path) || fs::read(&file.path).ok().as_ref() != Some(&file.content)
    });
    Ok(own_files)
}

/// `path` and its folders, as far as they are missing.
fn missing_ancestors(path: &Path) -> Vec<PathBuf> {
    path.ancestors().take_while(|ancestor| !ancestor.exists()).map(PathBuf::from).collect()
}

fn prepare(path: &Path, bytes: &[u8], new_mode: u32) -> Result<Replacement, Failure> {
    Replacement::prepare(path, bytes, new_mode)
        .map_err(|error| unusable(path, format_args!("cannot write it: {error}")))
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Failure {
    file_error(path, cause).with_note(NOTHING_CHANGED)
}
