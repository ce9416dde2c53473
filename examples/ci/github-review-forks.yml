# Reviews pull requests from forks, each after a maintainer approves the job. Use it beside
# github-review.yml. Make an environment `orch-forks` with required reviewers, and give it the
# secret ANTHROPIC_API_KEY.
#
# This event has secrets and a write token, so the job must never run the fork's code. Add no step
# that checks it out, and keep `max-tier: read-only`.
name: orch review of forks

on:
  pull_request_target:
    types: [opened, synchronize, reopened, ready_for_review]

permissions: {}

concurrency:
  group: orch-review-fork-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    if: >-
      github.event.pull_request.head.repo.full_name != github.repository
      && !github.event.pull_request.draft
    runs-on: ubuntu-latest
    environment: orch-forks # the approval keeps strangers from spending your money
    timeout-minutes: 90
    permissions:
      contents: read
      pull-requests: write
    steps:
      # Your own branch, not the fork's.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false

      # By its id, so that a push after the approval is not what gets reviewed.
      - name: Fetch the request's commit, without checking it out
        env:
          COMMIT: ${{ github.event.pull_request.head.sha }}
          TOKEN: ${{ github.token }}
        run: |
          git -c credential.helper="!f() { echo username=x-access-token; echo password=\$TOKEN; }; f" \
            fetch --no-tags --no-recurse-submodules origin "$COMMIT"

      - uses: _OWNER_/orch@v0.2.0 # PLACEHOLDER: name the repository that you get orch from
        with:
          workflow: review
          args: --ref=${{ github.event.pull_request.head.sha }}
          budget-usd: 5
          fail-on: high
          max-tier: read-only
          cache: false
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
