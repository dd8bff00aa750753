# The README's commands, from a computer without uv. A script records the laps, and --demo stands in for the simulator.
name: README

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  first-start:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    # Each command is a step of its own, because PowerShell goes on after a program fails.
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install uv on Windows
        if: runner.os == 'Windows'
        shell: powershell
        run: |
          powershell -ExecutionPolicy ByPass -c "irm https://astral.sh/uv/install.ps1 | iex"
          Add-Content $env:GITHUB_PATH "$HOME\.local\bin"
      - name: Install uv on macOS or Linux
        if: runner.os != 'Windows'
        shell: bash
        run: |
          curl -LsSf https://astral.sh/uv/install.sh | sh
          echo "$HOME/.local/bin" >> "$GITHUB_PATH"
      - run: uv run python drive.py --demo
      - run: uv run python -m ghostlap record my_laps
      - run: uv run python -m ghostlap record other_lap --driver keyboard
      - run: uv run python train.py my_laps
      - run: uv run python evaluate.py model.h5 other_lap
      - run: uv run python drive.py model.h5 run --demo --laps 0.2
      - run: uv run python video.py run
      - run: uv run --extra test pytest -n 2
