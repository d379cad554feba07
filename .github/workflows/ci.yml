name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          # .ci/release needs the released commit.
          fetch-depth: 0
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt --target x86_64-pc-windows-msvc
      - run: rustup default 1.95.0
      - run: bash .ci/run
