# Applies one instruction file by file, night after night, and keeps a merge request with what passed.
# Include this file in .gitlab-ci.yml, and run a pipeline by hand that sets REFACTOR_INSTRUCTION,
# REFACTOR_GLOB and REFACTOR_BRANCH. Then add a schedule with the same variables: each night moves
# the run onto the newest commit and goes on. The runners must share their cache. It needs two
# masked CI/CD variables:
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
      ln -sf "$tools/orch" .orch-ci/orch # for `after_script`, which has a shell of its own

orch-refactor-notes:
  extends: .orch-refactor
  needs: []
  rules: &when
    - if: $REFACTOR_INSTRUCTION && $CI_PIPELINE_SOURCE =~ /^(schedule|web)$/
  environment: {name: orch-publish, action: access}
  cache: {key: "orch-refactor-$REFACTOR_BRANCH", paths: [.orch-ci/run.tar], policy: pull}
  script:
    - |
      echo '{"notes": []}' > .orch-ci/notes.json
      if [ -f .orch-ci/run.tar ]; then orch notes "$(orch import .orch-ci/run.tar)" > .orch-ci/notes.json; fi
  artifacts:
    access: developer
    expire_in: 1 day
    paths: [.orch-ci/notes.json]

orch-refactor:
  extends: .orch-refactor
  needs: [orch-refactor-notes]
  rules: *when
  environment: {name: orch-agents, action: access}
  resource_group: orch-refactor # two jobs at once would each go on from the same night
  timeout: 8h # the runner's own limit must allow it
  cache: {key: "orch-refactor-$REFACTOR_BRANCH", paths: [.orch-ci/run.tar], when: always}
  script:
    # If the cache has lost the run, a new one would pay again, under a new cap.
    - |
      if [ -f .orch-ci/run.tar ]; then
        run=$(orch import .orch-ci/run.tar)
        set -- retry "$run" --onto HEAD --keep-failed --notes .orch-ci/notes.json
      elif [ "$CI_PIPELINE_SOURCE" = schedule ]; then
        echo "There is no saved run. Run the pipeline by hand to begin one."; exit 1
      else
        set -- run refactor
      fi
    # Stopped ahead of the job's timeout, so that it saves its work and the artifacts are uploaded.
    - >-
      env -u GITLAB_TOKEN timeout --foreground --preserve-status 450m orch "$@"
      -i instruction="$REFACTOR_INSTRUCTION" -i glob="$REFACTOR_GLOB"
      -i verify="npm test" -i setup="npm ci" -i branch="$REFACTOR_BRANCH"
      --budget-usd 200 --nightly-usd 50 --junit .orch-ci/junit.xml --html .orch-ci/report.html
  after_script:
    # For the next job and the next night, and for `orch import` on another machine.
    - if [ -d "$ORCH_STATE_DIR/runs" ]; then .orch-ci/orch export --output .orch-ci/run.tar; fi
  artifacts:
    when: always
    access: developer # they hold transcripts
    expire_in: 14 days
    paths: [.orch-ci/report.html, .orch-ci/run.tar]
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
    - test -f .orch-ci/run.tar || { echo "No run started; see the job orch-refactor."; exit 1; }
    - run=$(orch import .orch-ci/run.tar)
    - orch publish "$run" --branches --max-open 3
