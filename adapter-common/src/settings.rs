//! [`Settings`]: what the `unwedge` command reads from its environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use unwedge_core::{parse_duration, parse_millis, parse_size};

use crate::place::{Place, PlaceError};
use crate::sync::lock;

/// The two default folders of a broker, within the home folder.
const OWN_FOLDER: &str = ".local/state/unwedge";
const PI_FOLDER: &str = ".pi/agent/intercom";

/// The variables that are kept. All others are dropped, so that `Debug` does not show secrets such
/// as API keys. Phantom is an agent whose tool files we can read, so we honour its variables too.
const KEPT_PREFIXES: [&str; 3] = ["UNWEDGE_", "PI_INTERCOM_", "PHANTOM_DYNAMIC_HANDLER_"];
const KEPT_NAMES: [&str; 3] = [HOME, "PI_CODING_AGENT_DIR", "PI_SESSION_ID"];

/// Internal: the variable with the user's home folder. Some shells on Windows set `HOME` too, but pi does not heed it.
pub const HOME: &str = if cfg!(windows) { "USERPROFILE" } else { "HOME" };

/// The variables that name the scope. The first that is set counts.
const SCOPE_VARS: [&str; 2] = ["UNWEDGE_SCOPE", "PI_INTERCOM_SCOPE_ID"];

/// The minimum for most timeouts. Its purpose is to make a variable that is set to 0 count as bad.
const MIN_TIMEOUT: Duration = Duration::from_millis(1);
/// A shorter ask timeout is nearly always a number of seconds that was read as milliseconds.
const MIN_ASK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long pi's client waits for a delivery status. The broker must answer sooner.
const PI_SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings that the `unwedge` command takes from its environment, for programs that want to
/// honour the same variables.
///
/// Of two variables for one setting, the first good one counts. A blank one is unset. A bad one is
/// ignored, with a `tracing` warning the first time that it is read.
///
/// ```
/// # use std::time::Duration; use unwedge_tokio::Settings;
/// let settings = Settings::from_vars([
///     ("UNWEDGE_ASK_TIMEOUT", "2 min"),
///     ("PI_INTERCOM_ASK_TIMEOUT_MS", "5000"),
/// ]);
/// assert_eq!(settings.ask_timeout(), Some(Duration::from_secs(120)));
/// assert_eq!(settings.with_scope("team").scope().as_deref(), Some("team"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings {
    vars: BTreeMap<String, OsString>,
    /// From [`Self::with_place`]. It beats the variables.
    place: Option<Place>,
    /// From [`Self::with_scope`]. It beats the variables, even if it is blank.
    scope: Option<String>,
    /// From [`Self::with_working_folder`].
    working_folder: Option<PathBuf>,
    /// The bad variables that have been warned of. Clones share this, so that each warning comes once.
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
        let mut settings = Self::default();
        for (name, value) in vars {
            let Some(name) = name.as_ref().to_str() else { continue };
            let name = if cfg!(windows) { &name.to_uppercase() } else { name };
            let value = value.as_ref();

            let is_kept = KEPT_NAMES.contains(&name)
                || KEPT_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            let is_blank = value.as_encoded_bytes().trim_ascii().is_empty();
            if is_kept && !is_blank {
                settings.vars.insert(name.to_owned(), value.to_owned());
            }
        }
        settings
    }

    /// Overrides where the broker is, as `--dir` and `--socket` do.
    #[must_use]
    pub fn with_place(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    /// Internal: for `unwedge bridge`. The folder that relative paths start from and that sessions
    /// report, in place of this process's own.
    #[doc(hidden)]
    #[must_use]
    pub fn with_working_folder(self, folder: PathBuf) -> Self {
        Self { working_folder: Some(folder), ..self }
    }

    /// It is empty if the folder has been deleted.
    pub(crate) fn working_folder(&self) -> PathBuf {
        self.working_folder.clone().unwrap_or_else(|| std::env::current_dir().unwrap_or_default())
    }

    /// Overrides the [scope](Self::scope), as `--scope` does. A blank one means none.
    #[must_use]
    pub fn with_scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// The time limit of a run: `UNWEDGE_RUN_TIMEOUT` or `PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS`.
    pub fn run_timeout(&self) -> Option<Duration> {
        self.timeout_var("UNWEDGE_RUN_TIMEOUT", MIN_TIMEOUT)
            .or_else(|| self.timeout_var("PHANTOM_DYNAMIC_HANDLER_TIMEOUT_MS", MIN_TIMEOUT))
    }

    /// The bytes of output that a run keeps: `UNWEDGE_MAX_OUTPUT` or
    /// `PHANTOM_DYNAMIC_HANDLER_MAX_OUTPUT_BYTES`.
    pub fn max_output(&self) -> Option<usize> {
        self.parse_var("UNWEDGE_MAX_OUTPUT", parse_output_size).or_else(|| {
            self.parse_var("PHANTOM_DYNAMIC_HANDLER_MAX_OUTPUT_BYTES", parse_output_size)
        })
    }

    /// The timeout of an ask: `UNWEDGE_ASK_TIMEOUT` or `PI_INTERCOM_ASK_TIMEOUT_MS`. Under a second
    /// counts as bad, since that is nearly always seconds mistaken for milliseconds.
    pub fn ask_timeout(&self) -> Option<Duration> {
        self.timeout_var("UNWEDGE_ASK_TIMEOUT", MIN_ASK_TIMEOUT)
            .or_else(|| self.timeout_var("PI_INTERCOM_ASK_TIMEOUT_MS", MIN_ASK_TIMEOUT))
    }

    /// As [`Self::ask_timeout`], for a broker that pi has started. pi's clients accept any positive
    /// value in pi's variable, and their broker must use the same.
    pub(crate) fn pi_ask_timeout(&self) -> Option<Duration> {
        self.timeout_var("UNWEDGE_ASK_TIMEOUT", MIN_ASK_TIMEOUT)
            .or_else(|| self.timeout_var("PI_INTERCOM_ASK_TIMEOUT_MS", MIN_TIMEOUT))
    }

    /// How long a broker waits for a receipt that a client has promised:
    /// `PI_INTERCOM_RECEIPT_TIMEOUT_MS`.
    pub(crate) fn receipt_timeout(&self) -> Option<Duration> {
        const NAME: &str = "PI_INTERCOM_RECEIPT_TIMEOUT_MS";
        self.parse_var(NAME, |text| {
            let timeout = parse_timeout(NAME, text, MIN_TIMEOUT)?;
            if timeout >= PI_SEND_TIMEOUT {
                return Err(format!("it must be under {}", PI_SEND_TIMEOUT.as_millis()));
            }
            Ok(timeout)
        })
    }

    /// The scope, outside which a session sees no other: `UNWEDGE_SCOPE` or `PI_INTERCOM_SCOPE_ID`.
    pub fn scope(&self) -> Option<String> {
        match self.scope.as_deref().map(str::trim) {
            Some("") => None,
            Some(scope) => Some(scope.to_owned()),
            None => SCOPE_VARS.iter().find_map(|name| self.text_var(name)),
        }
    }

    /// The session that started this process: `UNWEDGE_SESSION` or `PI_INTERCOM_SESSION_ID`.
    pub fn parent(&self) -> Option<String> {
        self.text_var("UNWEDGE_SESSION").or_else(|| self.text_var("PI_INTERCOM_SESSION_ID"))
    }

    /// The sessions that may have started this process, of which the first that is connected counts.
    ///
    /// That is `UNWEDGE_SESSION` alone, or else `PI_SESSION_ID` and then `PI_INTERCOM_SESSION_ID`.
    /// `PI_INTERCOM_SESSION_ID` comes second because it can name a subagent that lives in the same
    /// pi process, and not the agent that ran the command.
    #[doc(hidden)]
    pub fn parent_candidates(&self) -> Vec<String> {
        if let Some(session) = self.text_var("UNWEDGE_SESSION") {
            return vec![session];
        }

        let pi_session = self.text_var("PI_SESSION_ID");
        let intercom_session = self.text_var("PI_INTERCOM_SESSION_ID");
        let mut candidates: Vec<_> = [pi_session, intercom_session].into_iter().flatten().collect();
        candidates.dedup();
        candidates
    }

    /// The call in which this process was started: `UNWEDGE_CALL`, unless `UNWEDGE_SESSION` has since
    /// been set to another session.
    pub fn call(&self) -> Option<String> {
        let session = self.text_var("UNWEDGE_SESSION");
        let call = self.text_var("UNWEDGE_CALL")?;

        // `Session::begin_call` makes ids of the form `<session id>/<random>`. An id with no slash
        // does not say whose call it is, and is kept.
        if let Some(session) = session
            && let Some((call_session, _)) = call.rsplit_once('/')
            && call_session != session
        {
            return None;
        }
        Some(call)
    }

    /// Where the broker is: `UNWEDGE_SOCKET`, `UNWEDGE_DIR`, or the default folder.
    ///
    /// The default is pi-intercom's folder (`$PI_CODING_AGENT_DIR/intercom`, else
    /// `~/.pi/agent/intercom`) if that variable is set or that folder exists. Otherwise it is
    /// `~/.local/state/unwedge`. But if a broker is running only in the latter, that folder wins,
    /// so that all agents on a machine share one graph.
    pub fn place(&self) -> Result<Place, PlaceError> {
        if let Some(place) = self.named_place() {
            return Ok(place);
        }
        let Some(pi_place) = self.pi_default_place_if_used() else {
            return self.unwedge_default_place().ok_or(PlaceError::NoHome);
        };

        if let Some(unwedge_place) = self.unwedge_default_place()
            && !pi_place.has_broker()
            && unwedge_place.has_broker()
        {
            let reason = "its broker is running, and none is in pi-intercom's folder";
            return Ok(unwedge_place.with_reason(reason));
        }
        Ok(pi_place)
    }

    /// As [`Self::place`], for a broker that pi has started. The default is pi-intercom's folder,
    /// whether or not that exists.
    pub(crate) fn pi_place(&self) -> Result<Place, PlaceError> {
        self.named_place().or_else(|| self.pi_default_place()).ok_or(PlaceError::NoHome)
    }

    /// Our own default folder, if `folder` is the one that takes its place for all of this user's agents.
    pub(crate) fn folder_displaced_by(&self, folder: &Path) -> Option<PathBuf> {
        let home = self.home()?;
        if folder == home.join(PI_FOLDER) { Some(home.join(OWN_FOLDER)) } else { None }
    }

    /// The place that the caller or one of our own variables names.
    fn named_place(&self) -> Option<Place> {
        if let Some(place) = &self.place {
            return Some(place.clone());
        }
        if let Some(socket) = self.path_var("UNWEDGE_SOCKET") {
            return Some(Place::at_socket(socket).with_reason("UNWEDGE_SOCKET is set"));
        }
        let folder = self.path_var("UNWEDGE_DIR")?;
        Some(Place::in_folder(folder).with_reason("UNWEDGE_DIR is set"))
    }

    fn unwedge_default_place(&self) -> Option<Place> {
        let folder = self.home()?.join(OWN_FOLDER);
        Some(Place::in_folder(folder).with_reason("it is the default"))
    }

    fn pi_default_place(&self) -> Option<Place> {
        if let Some(agent_folder) = self.path_var("PI_CODING_AGENT_DIR") {
            let place = Place::in_folder(agent_folder.join("intercom"));
            return Some(place.with_reason("PI_CODING_AGENT_DIR is set"));
        }
        let place = Place::in_folder(self.home()?.join(PI_FOLDER));
        Some(place.with_reason("it is pi-intercom's folder"))
    }

    /// pi-intercom's folder, if there is any sign that this user runs pi.
    fn pi_default_place_if_used(&self) -> Option<Place> {
        let place = self.pi_default_place()?;
        let is_used = self.vars.contains_key("PI_CODING_AGENT_DIR")
            || place.folder().is_some_and(Path::exists);
        if is_used { Some(place) } else { None }
    }
}

/// A change to a child process's environment: a variable's name, and its value or `None` to remove
/// it.
type ChildVar = (&'static str, Option<OsString>);

/// Passing the settings on to a child process.
impl Settings {
    /// The changes to a child's environment that lead it to the same broker, scope and parent.
    ///
    /// Defaults are not passed on. A variable is removed where it would override one of these
    /// settings if the child inherited it.
    pub(crate) fn child_vars(&self) -> Vec<ChildVar> {
        let mut vars = self.place_vars();
        vars.extend(self.scope_vars());
        vars.extend(self.parent_vars());
        if let Some(call) = self.call() {
            vars.push(set("UNWEDGE_CALL", call));
        }
        vars
    }

    fn place_vars(&self) -> Vec<ChildVar> {
        let place = match self.named_place() {
            // pi's variable also chooses a place, which a child process that does not inherit the
            // variable would miss. With it set, `place` needs no home folder and cannot fail.
            None if self.vars.contains_key("PI_CODING_AGENT_DIR") => self.place().ok(),
            named => named,
        };
        let Some(place) = place else { return Vec::new() };

        match place.folder() {
            Some(folder) => vec![set("UNWEDGE_DIR", folder), remove("UNWEDGE_SOCKET")],
            None => vec![set("UNWEDGE_SOCKET", place.socket())],
        }
    }

    fn scope_vars(&self) -> Vec<ChildVar> {
        match self.scope() {
            Some(scope) => vec![set("UNWEDGE_SCOPE", scope)],
            // The caller has chosen to have no scope.
            None if self.scope.is_some() => SCOPE_VARS.map(remove).into(),
            None => Vec::new(),
        }
    }

    fn parent_vars(&self) -> Vec<ChildVar> {
        match self.parent_candidates().as_slice() {
            [] => Vec::new(),
            [parent] => vec![set("UNWEDGE_SESSION", parent)],
            // pi's two variables differ. Only a client that asks the broker can tell which of them
            // names a connected session, so both are passed on.
            [first, second, ..] => {
                vec![set("PI_SESSION_ID", first), set("PI_INTERCOM_SESSION_ID", second)]
            }
        }
    }
}

fn set(name: &'static str, value: impl Into<OsString>) -> ChildVar {
    (name, Some(value.into()))
}

fn remove(name: &'static str) -> ChildVar {
    (name, None)
}

/// Reading one variable. Each of these gives `None` if it is unset or bad.
impl Settings {
    fn home(&self) -> Option<&Path> {
        self.vars.get(HOME).map(Path::new)
    }

    /// Expands a leading `~`, since config files set variables without a shell to do that.
    fn path_var(&self, name: &str) -> Option<PathBuf> {
        let path = Path::new(self.vars.get(name)?);
        if let Ok(below_home) = path.strip_prefix("~")
            && let Some(home) = self.home()
        {
            return Some(home.join(below_home));
        }
        match &self.working_folder {
            Some(folder) => Some(folder.join(path)),
            None => Some(path.into()),
        }
    }

    fn text_var(&self, name: &str) -> Option<String> {
        self.parse_var(name, |text| Ok(text.trim().to_owned()))
    }

    fn timeout_var(&self, name: &str, min: Duration) -> Option<Duration> {
        self.parse_var(name, |text| parse_timeout(name, text, min))
    }

    /// An error from `parse` is the reason in the warning.
    fn parse_var<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let value = self.vars.get(name)?;
        let parsed = match value.to_str() {
            Some(text) => parse(text),
            None => Err("it is not UTF-8".into()),
        };

        match parsed {
            Ok(setting) => Some(setting),
            Err(reason) => {
                let is_first_warning = lock(&self.warned).insert(name.to_owned());
                if is_first_warning {
                    tracing::warn!("ignoring {name}={value:?}: {reason}");
                }
                None
            }
        }
    }
}

impl From<Place> for Settings {
    /// Settings with that place, and no variables.
    fn from(place: Place) -> Self {
        Self::default().with_place(place)
    }
}

/// Reads the value of the variable `name`, which is in milliseconds if that name ends in `_MS`.
fn parse_timeout(name: &str, text: &str, min: Duration) -> Result<Duration, String> {
    let parsed = if name.ends_with("_MS") { parse_millis(text) } else { parse_duration(text) };
    let timeout = parsed.map_err(|error| error.to_string())?;
    if timeout < min {
        return Err(format!("it must be at least {min:?}"));
    }
    Ok(timeout)
}

fn parse_output_size(text: &str) -> Result<usize, String> {
    let bytes = parse_size(text).map_err(|error| error.to_string())?;
    if bytes == 0 {
        return Err("it must be at least 1 byte".into());
    }
    // On a 32-bit system, a size that does not fit is more than a run could ever keep.
    Ok(usize::try_from(bytes).unwrap_or(usize::MAX))
}
