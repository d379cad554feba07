//! Settings from environment variables.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use unwedge_core::{parse_duration, parse_millis, parse_size};

use crate::place::{Place, PlaceError};

const SCOPE: [&str; 2] = ["UNWEDGE_SCOPE", "PI_INTERCOM_SCOPE_ID"];

/// The settings that the `unwedge` command takes from its environment, for programs that want to
/// honour the same variables.
///
/// Of two variables for one setting, the first good one counts. A blank one is unset. A bad one is
/// ignored, with a `tracing` warning the first time that it is read.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    vars: BTreeMap<String, OsString>,
    place: Option<Place>,
    scope: Option<String>,
    /// The bad variables that were reported. Clones share it.
    warned: Arc<Mutex<BTreeSet<String>>>,
}

impl Settings {
    /// Reads this process's environment.
    pub fn from_env() -> Self {
        Self::from_vars(std::env::vars_os())
    }

    /// Reads these variables instead of the environment.
    pub fn from_vars(
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        // Keep only ours, so that `Debug` shows no secret.
        let prefixes = ["UNWEDGE_", "PI_INTERCOM_", "PHANTOM_DYNAMIC_HANDLER_"];
        let vars = vars.into_iter().filter_map(|(name, value)| {
            let (name, value) = (name.as_ref().to_str()?, value.as_ref());
            let ours = ["HOME", "PI_CODING_AGENT_DIR", "PI_SESSION_ID"].contains(&name)
                || prefixes.iter().any(|prefix| name.starts_with(prefix));
            let blank = || value.as_encoded_bytes().trim_ascii().is_empty();
            (ours && !blank()).then(|| (name.to_owned(), value.to_owned()))
        });
        Self { vars: vars.collect(), ..Self::default() }
    }

    /// Overrides the broker's place, as `--dir` and `--socket` do.
    #[must_use]
    pub fn with_place(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Overrides the routing scope, as `--scope` does. A blank one means none.
    #[must_use]
    pub fn with_scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// `UNWEDGE_RUN_TIMEOUT` or `PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS`.
    pub fn run_timeout(&self) -> Option<Duration> {
        let names = ["UNWEDGE_RUN_TIMEOUT", "PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS"];
        self.first_good(names, |name, text| timeout(name, text, Duration::from_millis(1)))
    }

    /// `UNWEDGE_MAX_OUTPUT` or `PHANTOM_DYNAMIC_HANDLER_MAX_OUTPUT_BYTES`, in bytes.
    pub fn max_output(&self) -> Option<usize> {
        let names = ["UNWEDGE_MAX_OUTPUT", "PHANTOM_DYNAMIC_HANDLER_MAX_OUTPUT_BYTES"];
        self.first_good(names, |_, text| match parse_size(text) {
            Ok(0) => Err("it must be at least 1 byte".into()),
            Ok(size) => Ok(usize::try_from(size).unwrap_or(usize::MAX)),
            Err(error) => Err(error.to_string()),
        })
    }

    /// `UNWEDGE_ASK_TIMEOUT` or `PI_INTERCOM_ASK_TIMEOUT_MS`. Under a second counts as bad, since
    /// that is nearly always seconds mistaken for milliseconds.
    pub fn ask_timeout(&self) -> Option<Duration> {
        self.ask_timeout_from(Duration::from_secs(1))
    }

    /// As [`Self::ask_timeout`], with another least value for pi's variable.
    pub(crate) fn ask_timeout_from(&self, least_for_pi: Duration) -> Option<Duration> {
        self.first_good(["UNWEDGE_ASK_TIMEOUT", "PI_INTERCOM_ASK_TIMEOUT_MS"], |name, text| {
            let least = if name.starts_with("PI_") { least_for_pi } else { Duration::from_secs(1) };
            timeout(name, text, least)
        })
    }

    /// `UNWEDGE_SCOPE` or `PI_INTERCOM_SCOPE_ID`.
    pub fn scope(&self) -> Option<String> {
        match &self.scope {
            Some(scope) => Some(scope.trim().to_owned()).filter(|scope| !scope.is_empty()),
            None => self.text(SCOPE),
        }
    }

    /// The session that started this process: `UNWEDGE_SESSION` or `PI_INTERCOM_SESSION_ID`.
    pub fn parent(&self) -> Option<String> {
        self.text(["UNWEDGE_SESSION", "PI_INTERCOM_SESSION_ID"])
    }

    /// The sessions that may have started this process, of which the first that is connected counts:
    /// `UNWEDGE_SESSION` alone, or else `PI_SESSION_ID` and `PI_INTERCOM_SESSION_ID`. In pi, the last
    /// can name a subagent that lives in the same process.
    #[doc(hidden)]
    pub fn parent_candidates(&self) -> Vec<String> {
        let pi = self.text(["PI_SESSION_ID"]).filter(|_| self.text(["UNWEDGE_SESSION"]).is_none());
        let mut candidates = Vec::from_iter(pi.into_iter().chain(self.parent()));
        candidates.dedup();
        candidates
    }

    /// The call in which this process was started: `UNWEDGE_CALL`, unless `UNWEDGE_SESSION` has since
    /// been set to another session.
    pub fn call(&self) -> Option<String> {
        let session = self.text(["UNWEDGE_SESSION"]);
        let is_theirs = |call: &String| match (&session, call.rsplit_once('/')) {
            (Some(session), Some((owner, _))) => session == owner,
            _ => true,
        };
        self.text(["UNWEDGE_CALL"]).filter(is_theirs)
    }

    /// `PI_INTERCOM_RECEIPT_TIMEOUT_MS`, which must end before pi's senders give up.
    pub(crate) fn receipt_timeout(&self) -> Option<Duration> {
        self.first_good(["PI_INTERCOM_RECEIPT_TIMEOUT_MS"], |name, text| {
            let span = timeout(name, text, Duration::from_millis(1))?;
            if span < Duration::from_secs(10) {
                Ok(span)
            } else {
                Err("it must be under 10000".into())
            }
        })
    }

    /// Where the broker is: `UNWEDGE_SOCKET`, `UNWEDGE_DIR`, or the default folder.
    ///
    /// The default is pi-intercom's folder if `PI_CODING_AGENT_DIR` is set or that folder exists,
    /// and otherwise `~/.local/state/unwedge`. Of those two, one whose broker is running wins, so
    /// that all agents on a machine share one graph.
    pub fn place(&self) -> Result<Place, PlaceError> {
        if let Some(place) = self.named_place() {
            return Ok(place);
        }
        let own = self.home().map(|home| {
            Place::in_folder(home.join(".local/state/unwedge")).because("it is the default")
        });
        let pi = self.pi_default().filter(|pi| {
            self.vars.contains_key("PI_CODING_AGENT_DIR") || pi.folder().is_some_and(Path::exists)
        });

        match (pi, own) {
            (Some(pi), Some(own)) if !pi.is_live() && own.is_live() => {
                Ok(own.because("its broker is running, and none is in pi-intercom's folder"))
            }
            (pi, own) => pi.or(own).ok_or(PlaceError::NoHome),
        }
    }

    /// The place when pi starts the broker: its folder is the default, whether or not it exists.
    pub(crate) fn pi_place(&self) -> Result<Place, PlaceError> {
        self.named_place().or_else(|| self.pi_default()).ok_or(PlaceError::NoHome)
    }

    /// The variables that lead a child to the same broker, scope and parent. Only what was chosen
    /// is passed on, under our own names. `None` withholds one that would undo a choice if the
    /// child inherited it.
    pub(crate) fn child_vars(&self) -> Vec<(&'static str, Option<OsString>)> {
        let pi_chosen = || self.vars.get("PI_CODING_AGENT_DIR").and_then(|_| self.place().ok());
        let mut vars = Vec::new();
        if let Some(place) = self.named_place().or_else(pi_chosen) {
            vars.extend(place.folder().map(|folder| ("UNWEDGE_DIR", Some(folder.into()))));
            vars.push(("UNWEDGE_SOCKET", place.folder().is_none().then(|| place.socket().into())));
        }
        match self.scope() {
            Some(scope) => vars.push(("UNWEDGE_SCOPE", Some(scope.into()))),
            None if self.scope.is_some() => vars.extend(SCOPE.map(|name| (name, None))),
            None => {}
        }
        // Only a client can tell which of pi's two names a session.
        let parents = self.parent_candidates();
        let names: &[_] = match parents.len() {
            1 => &["UNWEDGE_SESSION"],
            _ => &["PI_SESSION_ID", "PI_INTERCOM_SESSION_ID"],
        };
        vars.extend(names.iter().zip(parents).map(|(&name, id)| (name, Some(id.into()))));
        vars.extend(self.call().map(|call| ("UNWEDGE_CALL", Some(call.into()))));
        vars
    }

    fn named_place(&self) -> Option<Place> {
        let socket = || self.path("UNWEDGE_SOCKET").map(Place::at_socket);
        let folder = || self.path("UNWEDGE_DIR").map(Place::in_folder);
        (self.place.clone())
            .or_else(|| Some(socket()?.because("UNWEDGE_SOCKET is set")))
            .or_else(|| Some(folder()?.because("UNWEDGE_DIR is set")))
    }

    fn pi_default(&self) -> Option<Place> {
        let (agent, reason) = match self.path("PI_CODING_AGENT_DIR") {
            Some(agent) => (agent, "PI_CODING_AGENT_DIR is set"),
            None => (self.home()?.join(".pi/agent"), "it is pi-intercom's folder"),
        };
        Some(Place::in_folder(agent.join("intercom")).because(reason))
    }

    fn home(&self) -> Option<PathBuf> {
        self.vars.get("HOME").map(PathBuf::from)
    }

    /// Config files set variables without a shell, so a leading `~` arrives as it is.
    fn path(&self, name: &str) -> Option<PathBuf> {
        let path = Path::new(self.vars.get(name)?);
        Some(match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => path.into(),
        })
    }

    fn text<const N: usize>(&self, names: [&str; N]) -> Option<String> {
        self.first_good(names, |_, text| Ok(text.trim().to_owned()))
    }

    fn first_good<T, const N: usize>(
        &self,
        names: [&str; N],
        parse: impl Fn(&str, &str) -> Result<T, String>,
    ) -> Option<T> {
        names.into_iter().find_map(|name| {
            let value = self.vars.get(name)?;
            let parsed =
                value.to_str().map_or(Err("it is not UTF-8".into()), |text| parse(name, text));
            if let Err(why) = &parsed
                && self.warned.lock().is_ok_and(|mut warned| warned.insert(name.to_owned()))
            {
                tracing::warn!("ignoring {name}={value:?}: {why}");
            }
            parsed.ok()
        })
    }
}

impl From<Place> for Settings {
    /// That place, and no variables.
    fn from(place: Place) -> Self {
        Self::default().with_place(place)
    }
}

fn timeout(name: &str, text: &str, least: Duration) -> Result<Duration, String> {
    let parse = if name.ends_with("_MS") { parse_millis } else { parse_duration };
    match parse(text) {
        Ok(span) if span < least => Err(format!("it must be at least {least:?}")),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}
