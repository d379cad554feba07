# shellcheck shell=bash
# For the steps that build for other platforms. They source it from the workspace's root.

tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/tools")

# from_conda NAME PACKAGE...: installs the packages into $tools/NAME, unless they are there.
from_conda() {
  local prefix=$tools/$1
  [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]] || return 0
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:2}"
  echo "$*" >"$prefix/.packages"
}

# Puts a Rust first on the PATH that has std for the other platforms, so that rustup need not fetch those.
use_cross_rust() {
  from_conda rust {rust,rust-src,rust-std-{aarch64-unknown-linux-gnu,{aarch64,x86_64}-apple-darwin,x86_64-pc-windows-msvc}}=1.94.0
  PATH=$tools/rust/bin:$PATH
}
