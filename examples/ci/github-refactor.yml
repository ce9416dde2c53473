# Applies one instruction file by file, night after night, and keeps a pull request with what passed.
# Copy it to .github/workflows/ and start it once from the Actions tab. From then on, each night
# moves the run onto the newest commit and goes on. It needs the repository secret
# ANTHROPIC_API_KEY, and the setting that lets GitHub Actions create pull requests.
name: orch refactor

on:
  workflow_dispatch:
  schedule:
    - cron: "17 1 * * *"

permissions: {}

# Two jobs at once would each go on from the same night.
concurrency: orch-refactor

jobs:
  refactor:
    runs-on: ubuntu-latest
    permissions:
      contents: write # for the branch
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false

      # Install your toolchain here, and change the inputs to suit. An edit applies from the next night.

      - id: orch
        uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        timeout-minutes: 330 # a hosted job ends at 360, and saving the run needs some of it
        with:
          workflow: refactor
          inputs: |
            instruction=Convert this test from Enzyme to Testing Library. Keep every assertion.
            glob=src/**/*.test.js
            containing=enzyme
            verify=npm test
            setup=npm ci
            branch=testing-library
          campaign: testing-library
          budget-usd: 200
          nightly-usd: 50
          publish: branches
          publish-args: --max-open=3
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

      # With run.tar, which `orch import` takes in on any machine.
      - name: Keep the reports
        if: always() && steps.orch.outputs.reports != ''
        uses: actions/upload-artifact@v7
        with:
          name: orch-refactor-${{ github.run_attempt }}
          path: ${{ steps.orch.outputs.reports }}
          retention-days: 14
