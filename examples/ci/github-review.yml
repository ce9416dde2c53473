# Reviews each pull request with orch. It needs the repository secret ANTHROPIC_API_KEY.
name: orch review

# Requests from forks get no key here. Orch has a recipe of its own for them.
on:
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review]

permissions: {}

concurrency:
  group: orch-review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    # Forks and Dependabot get no secrets, so their requests are skipped, as are drafts.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
      && !github.event.pull_request.draft
    runs-on: ubuntu-latest
    timeout-minutes: 90
    permissions:
      contents: read # with `write`, orch also resolves the threads that it marks as fixed
      pull-requests: write # for the comments
      security-events: write # for code scanning
      actions: read # for code scanning in a private repository
    steps:
      - uses: actions/checkout@v7
        with:
          # The head, not the trial merge, so that line numbers are those of the request.
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false

      - id: orch
        uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        with:
          workflow: review
          budget-usd: 10
          fail-on: high
          max-tier: read-only
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

      - name: Keep the HTML, JUnit, SARIF and Markdown reports
        if: always() && steps.orch.outputs.run-id != ''
        uses: actions/upload-artifact@v7
        with:
          name: orch-review-${{ github.run_attempt }}
          path: ${{ steps.orch.outputs.reports }}
          retention-days: 14

      # Only a complete run, since code scanning closes the alerts that an upload lacks.
      # A private repository needs code scanning switched on; if it is, drop the last condition.
      - name: Upload to code scanning
        if: >-
          !cancelled()
          && steps.orch.outputs.complete == 'true'
          && github.event.repository.visibility == 'public'
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: ${{ steps.orch.outputs.reports }}/orch.sarif
          ref: refs/pull/${{ github.event.pull_request.number }}/head
          sha: ${{ github.event.pull_request.head.sha }}
