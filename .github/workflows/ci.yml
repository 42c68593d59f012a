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
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal --component clippy,rustfmt
      # The image has conda, but not always on PATH. `.ci/run` fetches other servers and the oldest Rust with it.
      - run: echo "$CONDA/bin" >>"$GITHUB_PATH"
      - run: .ci/run
