name: fix
description: Make a failing command pass, and put the fix on a branch.

inputs:
  command:
    description: The command that fails.
  paths:
    type: list
    default: ["**"]
    description: Globs of what the agent may change.
  protect_tests:
    type: boolean
    default: true
    description: Whether a change to existing tests fails the attempt. New tests are always welcome.
  allow_missing:
    type: boolean
    default: false
    description: Call the agent even if the command lacks a program, since the repository is to blame.
  timeout:
    default: 30m
    description: The longest that one run of the command may take.
  budget:
    type: number
    default: 5
    description: The cap, in US dollars.
  branch:
    default: orch-fix
    description: The branch for the result.
  setup:
    default: ""
    description: A command that prepares a worktree, with the network, such as `npm ci`.
  keep:
    type: list
    default: []
    description: Caches that `setup` does not make, to pass from task to task.
  uncommitted:
    type: boolean
    default: false
    description: Whether the checkout has changes that the run does not see. Orch sets it.

budget:
  usd: ${{ inputs.budget }}
workspace:
  setup: ${% if inputs.setup %}bash -eo pipefail -c ${{ inputs.setup }}${% endif %}
  keep: ${{ inputs.keep }}

tasks:
  check:
    run: &command bash -eo pipefail -c ${{ inputs.command }}
    timeout: ${{ inputs.timeout }}
    allow_failure: true

  # An agent cannot install a program, so none is paid to try.
  missing:
    needs: check
    if: >-
      not inputs.allow_missing and tasks.check.status != 'succeeded'
      and tasks.check.error.message is startingwith('the command cannot run')
    from: base
    run: |
      echo 'A program that the command needs is missing, so no model was called. It said:'
      echo ${{ tasks.check.summary }} | tail -n 5 | sed 's/^/> /'
      echo "Install it with -i setup='COMMAND', since a worktree starts without your ignored files."
      echo 'If the fault lies in the repository itself, pass -i allow_missing=true.'
      exit 1

  # The command may fail only with changes that this run did not see.
  uncommitted:
    needs: check
    if: inputs.uncommitted and tasks.check.status == 'succeeded'
    from: base
    run: |
      echo 'Nothing was fixed: the command passes on the last commit, without your uncommitted changes.'
      echo 'Pass --dirty to include them, or --ref HEAD if you mean the commit.'
      exit 1

  fix:
    needs: check
    if: >-
      tasks.check.status != 'succeeded'
      and (inputs.allow_missing or tasks.check.error.message is not startingwith('the command cannot run'))
    from: base
    paths: ${{ inputs.paths }}
    protect_tests: ${{ inputs.protect_tests }}
    verify: *command
    verify_timeout: ${{ inputs.timeout }}
    prompt: |
      A command fails. Find the cause, and fix it with the smallest change that is right.

      ${% if inputs.protect_tests %}
      You may add tests. Do not change, skip or delete an existing test or its settings, and do not
      special-case its inputs. If a test is itself wrong, hand in `blocked` and explain.
      ${% else %}
      Change a test only if it is itself at fault, and say why. Do not weaken a test or a check to
      make it pass, and do not special-case its inputs.
      ${% endif %}
      If the cause lies outside the repository, hand in `blocked` and explain.
      Begin your summary with a line fit for a commit's subject.

      The command: ${{ inputs.command }}
      ${% if tasks.check.error.kind == 'timeout' %}
      It did not finish within ${{ inputs.timeout }}.
      ${% endif %}
      Its output:
      ${{ tasks.check.summary or tasks.check.error.message }}

  land:
    merge: fix
    branch: ${{ inputs.branch }}
    verify: *command
    verify_timeout: ${{ inputs.timeout }}
