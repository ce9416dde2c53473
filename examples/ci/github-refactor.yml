# Applies one instruction file by file overnight, and opens a pull request with what passed.
# Copy it to .github/workflows/ and start it from the Actions tab. It needs the repository secret
# ANTHROPIC_API_KEY, and the setting that lets GitHub Actions create pull requests.
name: orch refactor

on:
  workflow_dispatch:
    inputs:
      instruction:
        description: What to do to each file
        required: true
      glob:
        description: The files to do it to
        required: true
      budget:
        description: The cap, in US dollars
        default: "50"

permissions: {}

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

      # Install your toolchain here, and change `verify` and `setup` to suit.

      - id: orch
        uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        timeout-minutes: 330 # a hosted job ends at 360, and the steps below need some of it
        with:
          workflow: refactor
          inputs: |
            instruction=${{ inputs.instruction }}
            glob=${{ inputs.glob }}
            verify=npm test
            setup=npm ci
            branch=orch-refactor-${{ github.run_id }}-${{ github.run_attempt }}
          budget-usd: ${{ inputs.budget }}
          publish: branches
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

      # The runner is thrown away, so keep what `orch resume` needs on another machine.
      - name: Pack the run and its branches
        if: always() && steps.orch.outputs.run-id != ''
        run: |
          mkdir "$REPORTS/state"
          cp -r "$ORCH_STATE_DIR/runs" "$REPORTS/state/"
          work=(--branches --glob=refs/orch --not HEAD)
          if [[ -n $(git rev-list -1 "${work[@]}") ]]; then
            git bundle create "$REPORTS/work.bundle" "${work[@]}"
          fi
        env:
          REPORTS: ${{ steps.orch.outputs.reports }}

      - name: Keep them, with the reports
        if: always() && steps.orch.outputs.run-id != ''
        uses: actions/upload-artifact@v7
        with:
          name: orch-refactor-${{ github.run_attempt }}
          path: ${{ steps.orch.outputs.reports }}
          retention-days: 14
