//! The child's environment: the allowlist, and the non-interactive preset.
//!
//! The variables are built in layers, each of which overrides those before it: what is inherited
//! from this process, a default `TERM`, the preset, and what the caller has set or withheld.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

#[cfg(unix)]
use crate::os::tree::Mark;

/// The variable that identifies a broker which a client has started for everyone. No run ends a
/// process in which it is `1`, once that has left the run's Unix session.
pub(crate) const SHARED_BROKER: &str = "UNWEDGE_SHARED_BROKER";

/// What a child gets by default, besides the categories of the locale. None of it is a secret, and
/// programs give other results without it.
const ALLOWED: [&str; 12] = [
    "PATH", "HOME", "USER", "LOGNAME", "TERM", "LANG", "LANGUAGE", "TZ", "TZDIR", "TMPDIR", "TMP",
    "TEMP",
];

/// What a child on Windows also gets by default: where programs and the user's folders are, and what kind of
/// machine this is.
const ALLOWED_ON_WINDOWS: [&str; 21] = [
    "ALLUSERSPROFILE",
    "APPDATA",
    "CommonProgramFiles",
    "CommonProgramFiles(x86)",
    "ComSpec",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "NUMBER_OF_PROCESSORS",
    "OS",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "ProgramData",
    "ProgramFiles",
    "ProgramFiles(x86)",
    "ProgramW6432",
    "SystemDrive",
    "USERDOMAIN",
    "USERNAME",
    "USERPROFILE",
    "windir",
];

/// What a child on Windows gets even with [`Inherit::Nothing`]. Without it, sockets and much else fail.
const NEEDED_ON_WINDOWS: &str = "SystemRoot";

/// The locale's variables, which a child also gets by default. This is not all of `LC_*`, because ssh
/// forwards any such name, and so people put other things in them.
const LOCALE: [&str; 15] = [
    "LC_ALL",
    "LC_ADDRESS",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
    "LOCALE_ARCHIVE",
    "LOCPATH",
];

/// The non-interactive preset. As an editor, the program `false` fails at once, and `true` succeeds
/// and leaves the file unchanged. As a pager, `cat` just prints.
const NON_INTERACTIVE: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("SYSTEMD_PAGER", "cat"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    // `true` accepts a prepared message, such as a merge's. git aborts on an empty one.
    ("GIT_EDITOR", "true"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("CLICOLOR", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PYTHONUNBUFFERED", "1"),
    ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y"),
    ("NSUnbufferedIO", "YES"),
    // A tool's config file overrides `EDITOR` and `PAGER`, but mostly not the tool's own variable,
    // so those are set too. `true` accepts the plan of a rebase as it stands.
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("CVSEDITOR", "false"),
    ("GH_EDITOR", "false"),
    ("HGEDITOR", "false"),
    ("JJ_EDITOR", "false"),
    ("KUBE_EDITOR", "false"),
    ("P4EDITOR", "false"),
    ("SUDO_EDITOR", "false"),
    ("SVN_EDITOR", "false"),
    ("SYSTEMD_EDITOR", "false"),
    // For aws, an empty value means no pager.
    ("AWS_PAGER", ""),
    ("BAT_PAGER", "cat"),
    ("DELTA_PAGER", "cat"),
    ("JJ_PAGER", "cat"),
    ("PSQL_PAGER", "cat"),
    // This names git's program for asking passwords. If it is empty, git runs none, not even the one
    // in its `core.askPass` setting or in `SSH_ASKPASS`.
    ("GIT_ASKPASS", ""),
    ("APT_LISTCHANGES_FRONTEND", "none"),
    ("AWS_CLI_AUTO_PROMPT", "off"),
    ("COMPOSER_NO_INTERACTION", "1"),
    ("COREPACK_ENABLE_DOWNLOAD_PROMPT", "0"),
    ("GH_PROMPT_DISABLED", "1"),
    ("NG_CLI_ANALYTICS", "false"),
    ("PERL_MM_USE_DEFAULT", "1"),
    ("PIP_NO_INPUT", "1"),
    ("TF_INPUT", "0"),
];

/// The variables of the preset that [`Preset::AgentShell`] leaves as they are.
const NOT_FOR_AN_AGENTS_SHELL: [&str; 4] = [
    // `tput` and `clear` fail on a dumb terminal, and start-up files often stop at one.
    "TERM",
    // These would turn off the ways in which a person is asked for a password outside the terminal.
    "GCM_INTERACTIVE",
    "GIT_ASKPASS",
    "SSH_ASKPASS_REQUIRE",
];

/// [`Preset::AgentShell`] withholds this variable, which would override `git -c sequence.editor=…`. Without
/// either, git uses `GIT_EDITOR`.
const SEQUENCE_EDITOR: &str = "GIT_SEQUENCE_EDITOR";

/// What `GIT_EDITOR` is for a command that [chooses an editor](chooses_an_editor). git prefers that
/// variable to every other choice, so the preset's `true` would skip the command's editor and report
/// success. This is shell code, to which git appends the file. It runs the first of `-c core.editor`,
/// `EDITOR` and `VISUAL` that is not the preset's, and never the editor of a config file.
const CHOSEN_GIT_EDITOR: &str = r#"edit() { for editor in "$(git config --show-scope core.editor | sed -n 's/^command.//p')" "$EDITOR" "$VISUAL"; do case $editor in '' | false) ;; *) eval "$editor"' "$@"'; return;; esac; done; }; edit"#;

/// Whether a command's words or variables set an editor, as `EDITOR=./reword git commit` does.
///
/// [`CHOSEN_GIT_EDITOR`] cannot serve all commands, since a shell's start-up files may set `EDITOR` too, to
/// one that needs a person.
fn chooses_an_editor(command: &Command) -> bool {
    let in_words = command.get_args().any(|word| {
        let word = word.to_string_lossy();
        ["EDITOR=", "VISUAL=", ".editor="].iter().any(|sign| word.contains(sign))
    });
    let in_variables = command.get_envs().any(|(name, value)| {
        value.is_some() && ["EDITOR", "VISUAL", "GIT_EDITOR"].iter().any(|editor| name == *editor)
    });
    in_words || in_variables
}

/// Internal: the variables that the commands in an agent's own shell get.
pub fn agent_shell_variables() -> impl Iterator<Item = (&'static str, &'static str)> {
    let is_set = |name: &str| name != SEQUENCE_EDITOR && !NOT_FOR_AN_AGENTS_SHELL.contains(&name);
    NON_INTERACTIVE.iter().copied().filter(move |(name, _)| is_set(name))
}

/// Which form of the non-interactive preset a child gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preset {
    Full,
    /// For commands that must work as they would without us. Their means of getting a password stay.
    AgentShell,
}

/// Variables to set, or with `None` to withhold.
pub(crate) type Vars = BTreeMap<VarName, Option<OsString>>;

/// Internal: a variable's name. On Windows, letter case does not count.
#[derive(Clone, Debug)]
pub struct VarName(pub OsString);

impl Ord for VarName {
    fn cmp(&self, other: &Self) -> Ordering {
        if cfg!(windows) {
            self.0.to_ascii_uppercase().cmp(&other.0.to_ascii_uppercase())
        } else {
            self.0.cmp(&other.0)
        }
    }
}

impl PartialOrd for VarName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for VarName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for VarName {}

impl From<&str> for VarName {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

/// Internal: the environment of a process for which this one runs programs.
pub type HostVars = Arc<BTreeMap<VarName, OsString>>;

/// How much of our environment a child gets, besides what is set for it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Inherit {
    Nothing,
    /// Only [`ALLOWED`] and [`LOCALE`].
    #[default]
    Allowlist,
    All,
}

/// The choices from which a child's variables are built.
#[derive(Default)]
pub(crate) struct Environment {
    pub(crate) inherit: Inherit,
    pub(crate) preset: Option<Preset>,
    /// If set, it stands in for this process's environment.
    pub(crate) host: Option<HostVars>,
}

impl Environment {
    pub(crate) fn host_var(&self, name: impl AsRef<OsStr>) -> Option<OsString> {
        match &self.host {
            Some(host) => host.get(&VarName(name.as_ref().into())).cloned(),
            None => env::var_os(name),
        }
    }

    fn host_vars(&self) -> Vec<(VarName, OsString)> {
        match &self.host {
            Some(host) => host.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
            None => env::vars_os().map(|(name, value)| (VarName(name), value)).collect(),
        }
    }

    /// The host's folder for temporary files.
    pub(crate) fn temp_dir(&self) -> PathBuf {
        match self.host_var("TMPDIR") {
            Some(folder) => folder.into(),
            // Without the variable, only ours could have been set, and that is out of date.
            None if env::var_os("TMPDIR").is_some() => "/tmp".into(),
            None => env::temp_dir(),
        }
    }

    /// The variables for a command. With [`Inherit::All`], these are only the changes to our own.
    pub(crate) fn vars(&self, command: &Command, has_terminal: bool) -> Vars {
        let mut vars = self.inherited_vars();
        if cfg!(windows) {
            vars.insert(NEEDED_ON_WINDOWS.into(), env::var_os(NEEDED_ON_WINDOWS));
        }

        // Programs that draw on a terminal refuse to start without `TERM`.
        if has_terminal && self.inherit != Inherit::Nothing && self.host_var("TERM").is_none() {
            vars.insert("TERM".into(), Some("xterm".into()));
        }
        if let Some(preset) = self.preset {
            self.apply_preset(preset, &mut vars);
            if chooses_an_editor(command) {
                vars.insert("GIT_EDITOR".into(), Some(CHOSEN_GIT_EDITOR.into()));
                // These would override the command's choice too.
                vars.insert(SEQUENCE_EDITOR.into(), None);
                vars.insert("VISUAL".into(), None);
            }
        }
        for (name, value) in command.get_envs() {
            vars.insert(VarName(name.into()), value.map(OsString::from));
        }
        vars
    }

    /// Adds the variable that carries a run's mark, where it belongs. `limit_has_mark` tells whether
    /// the child also carries the mark in one of its resource limits, as `os/tree/mark.rs` explains.
    #[cfg(unix)]
    pub(crate) fn add_mark(&self, vars: &mut Vars, mark: Mark, limit_has_mark: bool) {
        let is_wanted = match self.inherit {
            // `exact_env` promises the child only what the caller has set.
            Inherit::Nothing => false,
            Inherit::Allowlist => true,
            // `unwedge guard` and `unwedge lock` should be invisible to the program that they wrap,
            // so a whole environment stays unchanged if the mark has another way to travel.
            Inherit::All => !limit_has_mark,
        };
        // A caller that copies a whole environment, as with `envs(env::vars())`, may set the variable
        // itself. That value lacks this run's mark, so it is replaced.
        let has_copied_marks = vars.get(&Mark::VARIABLE.into()).is_some_and(Option::is_some);
        if is_wanted || has_copied_marks {
            vars.insert(Mark::VARIABLE.into(), Some(mark.variable()));
        }
    }

    fn inherited_vars(&self) -> Vars {
        let mut vars = Vars::new();
        match self.inherit {
            Inherit::Nothing => {}
            Inherit::Allowlist => {
                for name in ALLOWED.into_iter().chain(LOCALE) {
                    vars.insert(name.into(), self.host_var(name));
                }
                if cfg!(windows) {
                    vars.extend(ALLOWED_ON_WINDOWS.map(|name| (name.into(), self.host_var(name))));
                }
            }
            Inherit::All => {
                if self.host.is_some() {
                    vars.extend(env::vars_os().map(|(name, _)| (VarName(name), None)));
                    vars.extend(
                        self.host_vars().into_iter().map(|(name, value)| (name, Some(value))),
                    );
                }
                // The child must not pass for a shared broker. The variable is withheld only if we have
                // it, because any change makes std reorder the whole environment, which the program
                // behind `unwedge guard` or `unwedge lock` could notice.
                if self.host_var(SHARED_BROKER).is_some() {
                    vars.insert(SHARED_BROKER.into(), None);
                }
            }
        }
        vars
    }

    fn apply_preset(&self, preset: Preset, vars: &mut Vars) {
        if self.inherit == Inherit::All {
            for (name, value) in self.host_vars() {
                match treatment_of(preset, &name.0, &value) {
                    Treatment::PassOn => {}
                    Treatment::Withhold => {
                        vars.insert(name, None);
                    }
                    Treatment::Replace(value) => {
                        vars.insert(name, Some(value.into()));
                    }
                }
            }
        }
        let entry = |(name, value): (&str, &str)| (name.into(), Some(value.into()));
        match preset {
            Preset::Full => vars.extend(NON_INTERACTIVE.iter().copied().map(entry)),
            Preset::AgentShell => {
                vars.extend(agent_shell_variables().map(entry));
                vars.insert(SEQUENCE_EDITOR.into(), None);
            }
        }
        // `CI` is passed on but never set, because setting it would change what builds do.
        if self.inherit != Inherit::Nothing {
            vars.insert("CI".into(), self.host_var("CI"));
        }
    }
}

/// What the non-interactive preset does with an inherited variable.
enum Treatment {
    PassOn,
    Withhold,
    Replace(&'static str),
}

/// Recognises the variables that force colour, or lead to an editor, a pager, a password prompt or
/// our own terminal.
fn treatment_of(preset: Preset, name: &OsStr, value: &OsStr) -> Treatment {
    // The names that tools read are ASCII, so a name that is not UTF-8 is none of them.
    let Some(name) = name.to_str() else { return Treatment::PassOn };
    // Case is ignored, so that a name such as `npm_config_editor` counts too.
    let name = name.to_ascii_uppercase();
    let value = value.as_encoded_bytes();
    if name == "FORCE_COLOR" || name == "CLICOLOR_FORCE" {
        return Treatment::Withhold;
    }
    // The rest are guesses from a name, which could change an application's own setting.
    if preset == Preset::AgentShell {
        return Treatment::PassOn;
    }

    // The underscore spares a name such as `CREDITOR`. The preset itself lists those like `HGEDITOR`.
    if name.ends_with("_EDITOR") {
        return Treatment::Replace("false");
    }
    if name.ends_with("_PAGER") {
        return Treatment::Replace("cat");
    }

    let names_terminal =
        value.starts_with(b"/dev/pts/") || (name.ends_with("TTY") && value.starts_with(b"/dev/"));
    if names_terminal || name.ends_with("ASKPASS") {
        return Treatment::Withhold;
    }
    Treatment::PassOn
}
