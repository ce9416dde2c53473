# Reviews each merge request with orch. Include this file in .gitlab-ci.yml, and add two masked
# CI/CD variables. Neither can be protected, or a merge request's pipeline would not get it.
#
#   ANTHROPIC_API_KEY  with the environment scope orch-agents
#   GITLAB_TOKEN       with the environment scope orch-publish: an access token with `api`
#
# The scopes keep the write token out of the job in which agents run.

.orch-review:
  stage: test # any of your stages; these jobs wait for no other
  image: buildpack-deps:trixie-scm
  variables:
    ORCH_URL: _ORCH_URL_ # PLACEHOLDER: the address of the repository that has orch's releases
    ORCH_VERSION: v0.2.0
    ORCH_STATE_DIR: $CI_PROJECT_DIR/.orch-ci/state
    GIT_DEPTH: "0"
  interruptible: true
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
  rules:
    # A fork's request is skipped: its pipeline has no key, or would run its code with yours.
    - if: $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
      when: never
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

# After you dismiss a finding, run a new pipeline, so that this job reads the threads again.
orch-review-threads:
  extends: .orch-review
  needs: []
  environment: {name: orch-publish, action: access}
  script:
    - orch threads > .orch-ci/threads.json
  artifacts:
    expire_in: 1 day
    paths: [.orch-ci/threads.json]

orch-review:
  extends: .orch-review
  needs: [orch-review-threads]
  environment: {name: orch-agents, action: access}
  timeout: 90m
  cache:
    key: orch-results-$CI_MERGE_REQUEST_IID
    paths: [.orch-ci/state/cache]
    when: always
  script:
    # A merged results pipeline starts at a trial merge, whose lines are not the request's.
    - >-
      env -u GITLAB_TOKEN orch run review --ref "${CI_MERGE_REQUEST_SOURCE_BRANCH_SHA:-HEAD}"
      --budget-usd 10 --fail-on high --max-tier read-only --threads .orch-ci/threads.json
      --codequality .orch-ci/codequality.json --junit .orch-ci/junit.xml
      --sarif .orch-ci/orch.sarif --html .orch-ci/report.html
  artifacts:
    when: always
    access: developer # they hold transcripts
    expire_in: 14 days
    paths: [.orch-ci/report.html, .orch-ci/orch.sarif, .orch-ci/state/runs]
    reports:
      codequality: .orch-ci/codequality.json
      junit: .orch-ci/junit.xml

orch-review-publish:
  extends: .orch-review
  needs: [orch-review]
  rules:
    - if: $CI_MERGE_REQUEST_SOURCE_PROJECT_ID != $CI_MERGE_REQUEST_PROJECT_ID
      when: never
    # Also after a failure, since a serious finding is one.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  environment: {name: orch-publish, action: access}
  resource_group: orch-publish-$CI_MERGE_REQUEST_IID # two at once could post the same comment
  script:
    - run=$(ls "$ORCH_STATE_DIR/runs") || { echo "No run started; see the job orch-review."; exit 1; }
    - orch publish "$run" -C .
