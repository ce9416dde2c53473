# Applies one instruction file by file overnight, and opens a merge request with what passed.
# Include this file in .gitlab-ci.yml. It runs in a scheduled or manual pipeline that sets
# REFACTOR_INSTRUCTION and REFACTOR_GLOB, and needs two masked CI/CD variables:
#
#   ANTHROPIC_API_KEY  with the environment scope orch-agents
#   GITLAB_TOKEN       with the environment scope orch-publish: an access token with `api` and
#                      the Developer role
#
# The scopes keep the write token out of the job in which agents run.

.orch-refactor:
  stage: test # any of your stages; these jobs wait for no other
  image: node:24 # your toolchain, with git, curl and glibc; change `verify` and `setup` too
  variables:
    ORCH_URL: _ORCH_URL_ # PLACEHOLDER: the address of the repository that has orch's releases
    ORCH_VERSION: v0.2.0
    ORCH_STATE_DIR: $CI_PROJECT_DIR/.orch-ci/state
    GIT_DEPTH: "0"
    GIT_STRATEGY: clone # a reused checkout would still have an earlier run's branches
  before_script:
    - |
      tools=$(mktemp -d)
      archive=orch-$(uname -m)-unknown-linux-gnu.tar.gz
      for file in "$archive" "$archive.sha256"; do
        curl -fsSL --retry 3 -o "$tools/$file" "$ORCH_URL/releases/download/$ORCH_VERSION/$file"
      done
      (cd "$tools" && sha256sum --check "$archive.sha256" && tar -xzf "$archive") || exit
      export PATH="$tools:$PATH"
      mkdir -p .orch-ci
      echo '*' > .orch-ci/.gitignore

orch-refactor:
  extends: .orch-refactor
  needs: []
  rules:
    - if: $REFACTOR_INSTRUCTION && $CI_PIPELINE_SOURCE =~ /^(schedule|web)$/
  environment: {name: orch-agents, action: access}
  timeout: 8h # the runner's own limit must allow it
  script:
    # Stopped ahead of the job's timeout, so that it saves its work and the artifacts are uploaded.
    - >-
      env -u GITLAB_TOKEN timeout --foreground --preserve-status 450m orch run refactor
      -i instruction="$REFACTOR_INSTRUCTION" -i glob="$REFACTOR_GLOB"
      -i verify="npm test" -i setup="npm ci"
      -i branch="orch-refactor-$CI_JOB_ID" --budget-usd 50
      --junit .orch-ci/junit.xml --html .orch-ci/report.html
  after_script:
    # For the next job, and for `orch resume` on another machine.
    - |
      set -- --branches --glob=refs/orch --not HEAD
      if [ -n "$(git rev-list -1 "$@")" ]; then git bundle create .orch-ci/work.bundle "$@"; fi
  artifacts:
    when: always
    access: developer # they hold transcripts
    expire_in: 14 days
    paths: [.orch-ci/report.html, .orch-ci/work.bundle, .orch-ci/state/runs]
    reports:
      junit: .orch-ci/junit.xml

orch-refactor-publish:
  extends: .orch-refactor
  needs: [orch-refactor]
  rules:
    # Also after a failure, since the files that passed are still on the branch.
    - if: $REFACTOR_INSTRUCTION && $CI_PIPELINE_SOURCE =~ /^(schedule|web)$/
      when: always
  environment: {name: orch-publish, action: access}
  script:
    - run=$(ls "$ORCH_STATE_DIR/runs") || { echo "No run started; see the job orch-refactor."; exit 1; }
    - test -f .orch-ci/work.bundle || { echo "The run changed nothing."; exit 0; }
    - git fetch .orch-ci/work.bundle 'refs/*:refs/*'
    - orch publish "$run" -C . --branches
