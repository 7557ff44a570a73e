# This workflow has not run: it has only been checked with actionlint. It tests litesmith, and builds
# a binary and a wheel on each platform. It keeps them with the run, and publishes nothing.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  # TensorFlow, LiteRT Micro and the other references are pinned for this platform.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Install the libraries that MediaPipe links to
        run: sudo apt-get update && sudo apt-get install --yes libegl1 libgles2
      - run: .ci/run

  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
          - { runner: windows-11-arm, target: aarch64-pc-windows-msvc }
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
      BINARY: litesmith${{ contains(matrix.target, 'windows') && '.exe' || '' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo test --locked --target "$TARGET" --workspace --exclude litesmith-python

      - name: Build the binary
        env:
          # It then starts on a Windows that lacks Visual C++'s libraries.
          RUSTFLAGS: ${{ runner.os == 'Windows' && '-C target-feature=+crt-static' || '' }}
        run: cargo build --locked --release --target "$TARGET" --package litesmith-cli
      - name: Try the binary
        run: .ci/smoke "$PWD/target/$TARGET/release/$BINARY"
      # An archive keeps the permission to execute, which an artifact would lose.
      - name: Pack the binary
        run: |
          mkdir dist
          tar -czf "dist/litesmith-$TARGET.tar.gz" LICENSE -C "target/$TARGET/release" "$BINARY"

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          manylinux: "2_28"
          args: --locked --release --out dist --target-dir target/wheel
      - name: Try the wheel
        run: |
          python -m pip install dist/*.whl
          .ci/smoke litesmith
          python -I .ci/smoke.py
      # One wheel serves every Python from 3.11 on.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.x"
      - name: Try the wheel on the newest Python
        run: |
          python -m pip install dist/*.whl
          python -I .ci/smoke.py

      - uses: actions/upload-artifact@v4
        with:
          name: litesmith-${{ matrix.target }}
          path: dist
          if-no-files-found: error
