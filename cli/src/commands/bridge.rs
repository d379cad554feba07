//! `unwedge bridge`: the child process of the Python and TypeScript packages.

use crate::exit::Failure;

#[derive(Debug, clap::Args)]
pub struct BridgeArgs {
    /// The package's version, which must be this command's
    client_version: String,
}

pub async fn run(args: &BridgeArgs) -> Result<(), Failure> {
    let version = env!("CARGO_PKG_VERSION");
    if args.client_version != version {
        let cause = format!(
            "this command is version {version}, and cannot serve a package of version {}",
            args.client_version
        );
        return Err(Failure::other(cause));
    }
    Ok(unwedge_bridge::serve().await?)
}
