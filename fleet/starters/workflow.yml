# Turns an issue into a pull request, once someone with write access has labelled it %label.
name: fleet

on:
  issues:
    types: [labeled]

permissions: {}

jobs:
  fleet:
    # This only saves starting a runner. `fleet github-event` makes the real checks.
    if: github.event.label.name == '%label'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    concurrency:
      group: fleet-issue-${{ github.event.issue.number }}
      cancel-in-progress: false
    permissions:
      contents: write
      issues: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.repository.default_branch }}
          fetch-depth: 0
          submodules: recursive
          lfs: true
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      # Add here any toolchain that the plan's set-up and tests need.
      - name: Install fleet and the agent
        env:
          FLEET_SOURCE: ${{ vars.FLEET_SOURCE }}
        run: |
          # Fleet is not on PyPI, where a package of that name is someone else's.
          case "$FLEET_SOURCE" in
            */*) ;;
            *) echo "::error::Set the variable FLEET_SOURCE to fleet's git URL or path." && exit 1 ;;
          esac
          sudo apt-get update
          sudo apt-get install -y tmux bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          pipx install "$FLEET_SOURCE"
          %install
      - name: Resolve the issue
        env:
          GH_TOKEN: ${{ github.token }}
          %key: ${{ secrets.%key }}
        run: |
          fleet github-event %root --yes
