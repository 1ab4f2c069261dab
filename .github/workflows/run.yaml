name: Run a command on Debian

on:
  workflow_call:
    inputs:
      command:
        required: true
        type: string
      timeout-minutes:
        required: true
        type: number

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-latest
    timeout-minutes: ${{ inputs.timeout-minutes }}
    # The lab needs Debian, and makes namespaces, cgroups and mounts of its own.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --init
      volumes:
        # Overlay mounts cannot be stacked on the container's own.
        - /var/lib/hangar-lab
        - /var/cache/hangar-lab
    steps:
      - uses: actions/checkout@v5
        with:
          # One scenario builds the last release from the history.
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/hangar-lab
          key: lab-${{ hashFiles('tests/support/**') }}
          restore-keys: lab-
      - name: ${{ inputs.command }}
        env:
          COMMAND: ${{ inputs.command }}
        run: $COMMAND
