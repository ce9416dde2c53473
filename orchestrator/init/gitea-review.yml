# Reviews each pull request with orch, on the Actions of Gitea or Forgejo. It needs two secrets:
#
#   ANTHROPIC_API_KEY
#   ORCH_TOKEN         a token of the account that comments, with the scopes read:user,
#                      write:issue and write:repository
name: orch review

on:
  pull_request:
    types: [opened, synchronize, reopened]

jobs:
  review:
    # Forks get no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      ORCH_URL: _ORCH_URL_ # PLACEHOLDER: the address of the repository that has orch's releases
      ORCH_VERSION: v0.2.0
      ORCH_STATE_DIR: /tmp/orch/state
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          persist-credentials: false

      - name: Install orch
        run: |
          cd "$(mktemp -d)"
          archive=orch-$(uname -m)-unknown-linux-gnu.tar.gz
          for file in "$archive" "$archive.sha256"; do
            curl -fsSLO --retry 3 "$ORCH_URL/releases/download/$ORCH_VERSION/$file"
          done
          sha256sum --check "$archive.sha256"
          tar -xzf "$archive"
          echo "$PWD" >>"$GITHUB_PATH"

      - uses: actions/cache/restore@v4
        with:
          path: /tmp/orch/state/cache
          key: orch-${{ github.event.pull_request.number }}-${{ github.run_id }}
          restore-keys: orch-${{ github.event.pull_request.number }}-

      - name: Read the request's threads
        run: mkdir -p "$ORCH_STATE_DIR" && orch threads >"$ORCH_STATE_DIR/threads.json"
        env:
          GITEA_TOKEN: ${{ secrets.ORCH_TOKEN }}

      - name: Review
        id: review
        run: >-
          env -u GITHUB_TOKEN -u GITEA_TOKEN -u FORGEJO_TOKEN orch run review --budget-usd 10
          --fail-on high --max-tier read-only --threads "$ORCH_STATE_DIR/threads.json"
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}

      - uses: actions/cache/save@v4
        if: always() && steps.review.outputs.run-id != ''
        with:
          path: /tmp/orch/state/cache
          key: orch-${{ github.event.pull_request.number }}-${{ github.run_id }}

      # Also after a failure, since a serious finding is one.
      - name: Publish
        if: always() && steps.review.outputs.run-id != ''
        run: orch publish
        env:
          GITEA_TOKEN: ${{ secrets.ORCH_TOKEN }}
