name: orch
description: Run coding agents on this repository, under a spending cap that holds.
branding: {icon: git-merge, color: gray-dark}

inputs:
  workflow:
    description: A workflow file, or a shipped workflow (review, audit, refactor or fix).
    default: review
  inputs:
    description: The workflow's inputs, one NAME=VALUE a line.
  model:
    description: The model for tasks and agents that name none, as provider/model.
  engine:
    description: The agent program, such as claude-code or codex. An earlier step must install it.
  budget-usd:
    description: The cap for the run, in US dollars.
  nightly-usd:
    description: The most that this job may spend of that cap, in US dollars.
  campaign:
    description: >-
      A name under which the run is kept. A later job with the same name moves it onto its own commit
      and goes on. Only a job that was not scheduled can begin one.
  fail-on:
    description: Fail on a finding this severe or worse (low, medium, high or critical).
  max-tier:
    description: Refuse a workflow that needs more than this (read-only, read-write, execute or all).
  config-from:
    description: Read the workflow, agents, rules and skills from this trusted commit.
  args:
    description: More arguments for `orch run`, one a line, such as --sample=5. Only a campaign's first job gets them.
  working-directory:
    description: The checkout to work on.
    default: .
  cache:
    description: Whether to keep read-only results between jobs (true or false).
    default: "true"
  publish:
    description: >-
      `findings` comments on the pull request, if the job has one; `branches` pushes the merged
      branches and opens pull requests for them; `none` does neither.
    default: findings
  publish-args:
    description: More arguments for `orch publish`, one a line, such as --key=backend.
  token:
    description: The token for reading the request's threads and for publishing. The run does not get it.
    default: ${{ github.token }}
  install:
    description: >-
      `auto` takes the release that this action is pinned to, and builds from source if there is
      none; `source` always builds; `skip` uses the orch on PATH.
    default: auto

outputs:
  run-id:
    description: The run's id. Empty if no run started.
    value: ${{ steps.run.outputs.run-id }}
  status:
    description: succeeded, failed, unfunded or cancelled.
    value: ${{ steps.run.outputs.status }}
  exit-code:
    description: The exit code of a run that started.
    value: ${{ steps.run.outputs.exit-code }}
  complete:
    description: true if no item failed or was left undone.
    value: ${{ steps.run.outputs.complete }}
  findings:
    description: How many findings there are.
    value: ${{ steps.run.outputs.findings }}
  max-severity:
    description: The severity of the worst finding. Empty without findings.
    value: ${{ steps.run.outputs.max-severity }}
  unreviewed:
    description: How many files were not reviewed.
    value: ${{ steps.run.outputs.unreviewed }}
  cost-usd:
    description: What the run cost. Empty unless that is exact.
    value: ${{ steps.run.outputs.cost-usd }}
  scripted:
    description: true if the replies came from a script, not a model.
    value: ${{ steps.run.outputs.scripted }}
  reports:
    description: The folder with report.html, summary.md, orch.sarif and junit.xml, and in a campaign run.tar.
    value: ${{ steps.prepare.outputs.reports }}

# Values reach the scripts through `env` only, so none can become code.
runs:
  using: composite
  steps:
    - id: prepare
      name: Check the inputs
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/action/prepare.sh"
      env:
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        INPUT_CAMPAIGN: ${{ inputs.campaign }}
        MATRIX: ${{ toJSON(matrix) }}
        INPUT_CACHE: ${{ inputs.cache }}
        INPUT_PUBLISH: ${{ inputs.publish }}
        INPUT_INSTALL: ${{ inputs.install }}

    - id: download
      name: Download orch
      if: inputs.install == 'auto'
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/action/download.sh"
      env:
        ACTION_REPOSITORY: ${{ github.action_repository }}
        ACTION_REF: ${{ github.action_ref }}
        TOOLS: ${{ steps.prepare.outputs.tools }}

    - id: earlier-build
      name: Restore an earlier build
      if: inputs.install != 'skip' && steps.download.outputs.installed != 'true'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.prepare.outputs.tools }}
        key: ${{ steps.prepare.outputs.build-key }}

    - id: build
      name: Build orch from source
      if: inputs.install != 'skip' && steps.download.outputs.installed != 'true'
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/action/build.sh"
      env:
        TOOLS: ${{ steps.prepare.outputs.tools }}

    # Now and not at the job's end, so that no agent has run beside what is saved.
    - name: Save the build
      if: steps.build.outputs.built == 'true' && steps.prepare.outputs.may-save == 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.prepare.outputs.tools }}
        key: ${{ steps.prepare.outputs.build-key }}

    - name: Restore results
      if: inputs.cache == 'true'
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.prepare.outputs.results }}
        key: ${{ steps.prepare.outputs.results-key }}
        restore-keys: ${{ steps.prepare.outputs.results-prefix }}

    - id: threads
      name: Read the request's threads
      if: inputs.publish == 'findings' && github.event.pull_request.number != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/action/threads.sh"
      env:
        INPUT_PUBLISH_ARGS: ${{ inputs.publish-args }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        GITHUB_TOKEN: ${{ inputs.token }}

    - name: Restore the campaign
      if: inputs.campaign != ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.prepare.outputs.campaign }}
        key: ${{ steps.prepare.outputs.campaign-key }}
        restore-keys: ${{ steps.prepare.outputs.campaign-prefix }}

    - id: earlier
      name: Import the campaign's run, and read its reviewers' comments
      if: inputs.campaign != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/action/import.sh"
      env:
        CAMPAIGN: ${{ steps.prepare.outputs.campaign }}
        INPUT_PUBLISH: ${{ inputs.publish }}
        INPUT_PUBLISH_ARGS: ${{ inputs.publish-args }}
        GITHUB_TOKEN: ${{ inputs.token }}

    - id: run
      name: Run orch
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/action/run.sh"
      env:
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        INPUT_INPUTS: ${{ inputs.inputs }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_ENGINE: ${{ inputs.engine }}
        INPUT_BUDGET_USD: ${{ inputs.budget-usd }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_MAX_TIER: ${{ inputs.max-tier }}
        INPUT_CONFIG_FROM: ${{ inputs.config-from }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_NIGHTLY_USD: ${{ inputs.nightly-usd }}
        EARLIER_RUN: ${{ steps.earlier.outputs.run-id }}
        NOTES: ${{ steps.earlier.outputs.notes }}
        THREADS: ${{ steps.threads.outputs.file }}
        REPORTS: ${{ steps.prepare.outputs.reports }}

    # Also when the run failed or was cancelled: what it finished is paid for.
    - name: Save results
      if: >-
        always() && steps.run.outputs.run-id != ''
        && inputs.cache == 'true' && steps.prepare.outputs.may-save == 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.prepare.outputs.results }}
        key: ${{ steps.prepare.outputs.results-key }}

    - id: export
      name: Export the campaign's run
      if: always() && inputs.campaign != '' && steps.earlier.outputs.is-ready == 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/action/export.sh"
      env:
        EARLIER_RUN: ${{ steps.earlier.outputs.run-id }}
        RUN_ID: ${{ steps.run.outputs.run-id }}
        CAMPAIGN: ${{ steps.prepare.outputs.campaign }}
        REPORTS: ${{ steps.prepare.outputs.reports }}

    - name: Save the campaign
      if: always() && steps.export.outputs.exported == 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.prepare.outputs.campaign }}
        key: ${{ steps.prepare.outputs.campaign-key }}

    - name: Publish
      if: >-
        !cancelled() && steps.run.outputs.run-id != '' && inputs.publish != 'none'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$GITHUB_ACTION_PATH/action/publish.sh"
      env:
        INPUT_PUBLISH: ${{ inputs.publish }}
        INPUT_PUBLISH_ARGS: ${{ inputs.publish-args }}
        RUN_ID: ${{ steps.run.outputs.run-id }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        GITHUB_TOKEN: ${{ inputs.token }}
