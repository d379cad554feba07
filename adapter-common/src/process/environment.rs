//! The child's environment: the allowlist, and the non-interactive preset.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::Command;

use crate::os::tree::mark::Mark;

/// Set for a broker that a client starts for everyone, which no run may end.
pub(crate) const SHARED_BROKER: &str = "UNWEDGE_SHARED_BROKER";

/// What a child gets by default, besides the categories of the locale. None of it is a secret, and
/// programs give other results without it.
const ALLOWED: [&str; 12] = [
    "PATH", "HOME", "USER", "LOGNAME", "TERM", "LANG", "LANGUAGE", "TZ", "TZDIR", "TMPDIR", "TMP",
    "TEMP",
];

/// Not all of `LC_*`: ssh passes those on, so people smuggle other things in them.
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

/// The preset. It yields to whatever the caller sets.
const NON_INTERACTIVE: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GH_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("SYSTEMD_PAGER", "cat"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    // Accepts a prepared message, as of a merge. git aborts on an empty one.
    ("GIT_EDITOR", "true"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("CLICOLOR", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS_REQUIRE", "never"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    // Most of the rest beat a tool's config file, which `EDITOR` and `PAGER` do not.
    ("PYTHONUNBUFFERED", "1"),
    ("GFORTRAN_UNBUFFERED_PRECONNECTED", "y"),
    ("NSUnbufferedIO", "YES"),
    // Accepts the plan of a rebase as it stands.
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
    ("AWS_PAGER", ""),
    ("BAT_PAGER", "cat"),
    ("DELTA_PAGER", "cat"),
    ("JJ_PAGER", "cat"),
    ("PSQL_PAGER", "cat"),
    // Empty, it also turns off `core.askPass` and `SSH_ASKPASS`.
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

/// Variables to set, or with `None` to withhold.
pub(crate) type Vars = BTreeMap<OsString, Option<OsString>>;

/// How much of our environment a child gets, besides what is set for it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Inherit {
    Nothing,
    #[default]
    Allowlist,
    All,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Environment {
    pub(crate) inherit: Inherit,
    pub(crate) non_interactive: bool,
}

impl Environment {
    /// The variables for a command. With [`Inherit::All`] they go on top of ours.
    pub(crate) fn vars(self, command: &Command, has_terminal: bool) -> Vars {
        let ours = |name: &str| (name.into(), std::env::var_os(name));
        let mut vars = match self.inherit {
            Inherit::Nothing => Vars::new(),
            Inherit::Allowlist => ALLOWED.into_iter().chain(LOCALE).map(ours).collect(),
            // Any change makes std sort the variables.
            Inherit::All => Vars::from_iter(
                std::env::var_os(SHARED_BROKER).map(|_| (SHARED_BROKER.into(), None)),
            ),
        };
        // Without it, programs that draw on a terminal refuse to start.
        if has_terminal && self.inherit != Inherit::Nothing && std::env::var_os("TERM").is_none() {
            vars.insert("TERM".into(), Some("xterm".into()));
        }
        if self.non_interactive {
            let inherited = (self.inherit == Inherit::All).then(std::env::vars_os);
            vars.extend(inherited.into_iter().flatten().filter_map(|(name, value)| {
                let replacement = replacement(&name, &value)?;
                Some((name, replacement.map(Into::into)))
            }));
            let defaults = NON_INTERACTIVE.iter();
            vars.extend(defaults.map(|(name, value)| (name.into(), Some(value.into()))));
            // Only passed on: where it is not set, setting it would change what builds do.
            vars.extend((self.inherit != Inherit::Nothing).then(|| ours("CI")));
        }
        vars.extend(command.get_envs().map(|(name, to)| (name.into(), to.map(Into::into))));
        vars
    }

    /// Adds a run's mark to those variables. A whole environment is passed on as it is if it can be,
    /// as the guard and `lock` stand in for their program.
    pub(crate) fn add_mark(self, vars: &mut Vars, mark: Mark, is_in_a_limit: bool) {
        let is_wanted = match self.inherit {
            Inherit::Nothing => false,
            Inherit::Allowlist => true,
            Inherit::All => !is_in_a_limit,
        };
        // Variables that were copied from another run have that run's marks.
        if is_wanted || vars.contains_key(OsStr::new(Mark::VARIABLE)) {
            vars.insert(Mark::VARIABLE.into(), Some(mark.variable()));
        }
    }
}

/// What an inherited variable becomes, if it leads to an editor, a pager, a prompt or our terminal.
fn replacement(name: &OsStr, value: &OsStr) -> Option<Option<&'static str>> {
    let name = name.to_str()?.to_ascii_uppercase();
    let is_terminal = name.ends_with("TTY") || value.as_encoded_bytes().starts_with(b"/dev/pts/");
    match &*name {
        "FORCE_COLOR" | "CLICOLOR_FORCE" => Some(None),
        _ if name.ends_with("EDITOR") => Some(Some("false")),
        _ if name.ends_with("PAGER") => Some(Some("cat")),
        _ if name.ends_with("ASKPASS") => Some(None),
        _ => (is_terminal && value.as_encoded_bytes().starts_with(b"/dev/")).then_some(None),
    }
}
