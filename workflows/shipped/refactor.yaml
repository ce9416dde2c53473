name: refactor
description: Apply one instruction file by file, verify each result, and merge onto one branch.

inputs:
  instruction:
    description: What to do to each file.
  glob:
    description: The files to do it to.
  containing:
    default: ""
    description: A regular expression. Only the files that match it are done.
  verify:
    description: A command that each file's change must pass. $FILE is the file.
  merge_verify:
    default: ""
    description: A command that the merged branch must pass. By default `verify`, for each changed file.
  timeout:
    default: 30m
    description: The longest that one run of either command may take.
  exclude:
    type: list
    default: []
    description: Globs or folders to leave out.
  budget:
    type: number
    default: 20
    description: The cap, in US dollars.
  branch:
    default: orch-refactor
    description: The branch for the result.
  subject_prefix:
    default: ""
    description: "What each commit's subject begins with, such as `refactor: `."
  paths:
    type: list
    default: []
    description: Globs of what else an agent may change, besides its own file.
  setup:
    default: ""
    description: A command that prepares a worktree, with the network, such as `npm ci`.
  keep:
    type: list
    default: []
    description: Caches that `setup` does not make, to pass from file to file.

budget:
  usd: ${{ inputs.budget }}
workspace:
  setup: ${% if inputs.setup %}bash -eo pipefail -c ${{ inputs.setup }}${% endif %}
  keep: ${{ inputs.keep }}

tasks:
  edit:
    for_each:
      files: ${{ inputs.glob }}
      containing: ${{ inputs.containing }}
      exclude: ${{ inputs.exclude }}
    env:
      FILE: ${{ item.path }}
    paths: ["${{ item.path }}", "${{ inputs.paths }}"]
    verify: bash -eo pipefail -c ${{ inputs.verify }}
    verify_timeout: ${{ inputs.timeout }}
    prompt: |
      Apply this instruction to one file. Other agents have the other files, and all results are
      merged afterwards, so keep what they use from your file working.

      ${{ inputs.instruction }}

      Change no behaviour that the instruction does not name, and do not reformat or tidy. If the file
      needs no change, make none and say so. Begin your summary with a line fit for a commit's subject.
      In commands, $FILE is your file.

      Your file: ${{ item.path }}

  land:
    merge: edit
    branch: ${{ inputs.branch }}
    subject: ${{ inputs.subject_prefix }}${{ upstream.subject }}
    env:
      FILE: ""
    verify: bash -eo pipefail -c ${{ inputs.merge_verify or inputs.verify }}
    verify_each: ${{ [] if inputs.merge_verify else [inputs.glob] }}
    verify_timeout: ${{ inputs.timeout }}
    resolve: general-purpose
