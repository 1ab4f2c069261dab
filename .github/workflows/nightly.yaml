name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    uses: ./.github/workflows/run.yaml
    with:
      command: cargo xtask test --full
      timeout-minutes: 300
