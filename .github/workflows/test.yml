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

  # The only timings on Arm. A runner is shared, so they are a guide.
  compare:
    if: github.event_name != 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install stable --profile minimal --no-self-update && rustup default stable
      - uses: Swatinem/rust-cache@v2
      - shell: bash
        run: |
          for group in ops layers; do scripts/compare "$group" | tee -a compare.txt; done
          { echo '```text'; cat compare.txt; echo '```'; } >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: compare-${{ matrix.os }}
          path: compare.txt
