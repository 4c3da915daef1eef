name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    # The tests have never run on a Mac, so a failure there holds back no tag yet.
    continue-on-error: ${{ startsWith(matrix.os, 'macos') }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - name: Check and test on Linux
        if: runner.os == 'Linux'
        run: |
          # The test of a full disk needs a user namespace, which Ubuntu refuses by default.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          # The image has Miniconda, which brings the micromamba that tests/cross uses.
          "$CONDA/bin/conda" create -q -y -p "$RUNNER_TEMP/mamba" --override-channels -c conda-forge micromamba
          PATH=$PATH:$RUNNER_TEMP/mamba/bin .ci/run
      - name: Test on macOS
        if: runner.os == 'macOS'
        run: tests/run

  package:
    if: github.ref_type == 'tag'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: tests/package ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/wheels/
          if-no-files-found: error

  attach:
    needs: [test, package]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: files
          merge-multiple: true
      - name: Attach the files to a draft release of the tag, which only a person publishes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" files/* --draft --verify-tag --notes "See CHANGELOG.md."
