# Builds the wheel for a tag, tries it on the oldest system that it is for, and keeps it with the run.
name: wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: Build
        run: ./run wheel
      - name: Run the demo on Rocky Linux 8
        run: |
          docker run --rm --volume "$PWD/dist:/dist:ro" rockylinux/rockylinux:8 bash -ec '
            dnf install --assumeyes python3.11
            python3.11 -m venv /venv
            /venv/bin/pip install --only-binary=:all: /dist/*.whl
            /venv/bin/embsim demo -o /tmp/demo'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error
