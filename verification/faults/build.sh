# shellcheck shell=bash

# Through a dependency, which `cargo check` lets pass.
std_leaked() {
  caught_by "can't find crate for .std" .ci/no-std
  edit core/Cargo.toml 'thiserror.workspace = true' 'thiserror = { workspace = true, features = ["std"] }'
}
