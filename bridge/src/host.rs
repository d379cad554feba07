//! [`Host`]: the host's folder and environment. Ours are those that it had when it started us, so it
//! tells us of any change before a request that depends on them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use unwedge_adapter::internal::{HostVars, VarName};
use unwedge_tokio::{Settings, SpawnError};

use crate::request::Bytes;

#[derive(Deserialize)]
pub struct HostParams {
    /// `None` if the folder has been deleted.
    cwd: Option<Bytes>,
    /// Each variable as `NAME=VALUE`, with a NUL between them.
    env: Bytes,
}

#[derive(Clone, Default)]
pub struct Host {
    folder: Option<PathBuf>,
    pub vars: HostVars,
    pub settings: Settings,
}

impl Host {
    pub fn new(params: HostParams) -> Self {
        let folder = params.cwd.map(|cwd| PathBuf::from(cwd.into_os_string()));
        let mut vars = BTreeMap::new();
        for entry in params.env.0.split(|&byte| byte == 0) {
            if let Some(equals) = entry.iter().position(|&byte| byte == b'=') {
                let name = Bytes(entry[..equals].into()).into_os_string();
                vars.insert(VarName(name), Bytes(entry[equals + 1..].into()).into_os_string());
            }
        }
        let settings = Settings::from_vars(vars.iter().map(|(name, value)| (&name.0, value)))
            .with_working_folder(folder.clone().unwrap_or_default());
        Self { folder, settings, vars: Arc::new(vars) }
    }

    /// The absolute form of a path that the host has given, or with `None` the host's own folder.
    pub fn resolve(&self, path: Option<Bytes>) -> Result<PathBuf, SpawnError> {
        let path = path.map(|path| PathBuf::from(path.into_os_string()));
        match (&self.folder, path) {
            (_, Some(path)) if path.is_absolute() => Ok(path),
            (Some(folder), Some(path)) => Ok(folder.join(path)),
            (Some(folder), None) => Ok(folder.clone()),
            (None, _) => {
                let cause = io::Error::new(io::ErrorKind::NotFound, "it has been deleted");
                Err(SpawnError::folder(".", cause))
            }
        }
    }
}
