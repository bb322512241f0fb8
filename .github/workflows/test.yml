# Runs the tests natively, which covers real NEON and, on runners that have it, VNNI.
name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, isas: "avx2" }
          - { os: ubuntu-24.04-arm, isas: "neon,neon-dotprod" }
          - { os: macos-15, isas: "neon,neon-dotprod" }
          - { os: windows-2025, isas: "avx2" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      CARGO_INCREMENTAL: "0"
      # The tests fail if one of these did not run, and print which others did.
      QUANTLANE_EXPECT_ISAS: ${{ matrix.isas }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal --no-self-update
      - uses: Swatinem/rust-cache@v2
      - run: cargo +stable test --workspace --locked
