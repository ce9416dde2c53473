name: review
description: Review a change package by package, try to refute each finding, and then look at the whole.

# `orch run review` reads these from .orch/review.inputs.yaml too. In a copy, edit the defaults.
inputs:
  base:
    description: The branch that the change goes into.
  focus:
    default: ""
    description: What else the reviewers should look for, or leave alone.
  rules:
    type: list
    default: []
    description: The team's rules. A change that breaks one gets a finding.
  min_severity:
    default: low
    description: The least severity to report, of low, medium, high and critical.
  paths:
    type: list
    default: ["**"]
    description: Globs of the files to review.
  exclude:
    type: list
    default: []
    description: Globs or folders to leave out.
  dependents:
    type: boolean
    default: false
    description: Also check the packages that use a changed one.
  model:
    default: ""
    description: The model, as provider/model.
  small_model:
    default: ""
    description: The model for a package whose change is small.
  small_change:
    type: number
    default: 30
    description: The most added and removed lines of a small change.
  risky_model:
    default: ""
    description: The model for a package whose change touches one of `risky_paths`.
  risky_paths:
    type: list
    default: []
    description: Globs or folders in which a defect would be costly.
  budget:
    type: number
    default: 10
    description: The cap, in US dollars.

model: ${{ inputs.model }}
min_severity: ${{ inputs.min_severity }}
budget:
  usd: ${{ inputs.budget }}
timeout: 1h

tasks:
  review:
    for_each:
      packages: true
      files: ${{ inputs.paths }}
      changed_since: ${{ inputs.base }}
      dependents: ${{ inputs.dependents }}
      exclude: ${{ inputs.exclude }}
      batch_size: 40
    agent: reviewer
    routes:
      - &risky
        if: item.files | matching(inputs.risky_paths)
        model: ${{ inputs.risky_model }}
      - if: >-
          item.files and item.changed_lines <= inputs.small_change
          and not item.files | matching(inputs.risky_paths)
        model: ${{ inputs.small_model }}
    output: findings
    max_turns: 40
    prompt: |
      Review one package's share of a change. If it has others, other reviewers have them.

      Report only defects that this change causes, and that its author would fix before merging.
      What it removes can be a defect too. Do not report:
      - style, naming, formatting, comments or missing tests, unless the team's rules demand them;
      - what a linter will catch, or a build error that you have not confirmed in the whole file;
      - faults that were there before, unless the change makes them worse;
      - risks that need an input or a caller which you could not find, except in a public API;
      - behaviour that the change plainly intends.

      Severity: critical is a security hole or lost data that ordinary use can reach; high is a
      crash, a leak or wrong behaviour in ordinary use; medium is any of these in a rare case; low is
      a real defect that does little harm.
      ${% if inputs.min_severity | lower != 'low' %}
      Report nothing below ${{ inputs.min_severity }}.
      ${% endif %}
      Report a defect even if its line has an `orch:ignore` comment.
      In your summary, say what this share of the change does, and which of its names, formats or
      behaviours other packages rely on.
      ${% for rule in inputs.rules %}
      A rule of the team: ${{ rule }}
      ${% endfor %}
      ${{ inputs.focus }}

      The package to review: ${{ item.path }}
      ${% if item.path == '.' %}
      That is the repository's root, without the packages inside it.
      ${% endif %}
      ${% if item.files %}
      ${{ item.diff | numbered }}
      ${% else %}
      It did not change, but it uses packages that did: ${{ item.changed_dependencies }}.
      Look at their diffs, and report only the places here that they break.
      ${% endif %}

  refute:
    for_each: {task: review}
    if: upstream.findings
    agent: reviewer
    routes: [*risky]
    output: findings
    max_turns: 30
    prompt: |
      Another reviewer reported the findings below. A false one costs the author time and trust, so
      try to refute each: read the code, its callers and its tests, and look at the diff.

      Refute a finding if a guard, a type or every caller rules it out, if the fault was there before
      the change, if it is a matter of taste, or if you cannot name the input that triggers it.
      A finding that the change breaks one of the team's rules, here or in `orch-rules`, needs no
      trigger and is no matter of taste: it stands if the rule is broken. An `orch:ignore` comment
      refutes nothing.

      List each false one under `refuted`, with its id and the reason, and the id of each true one
      under `confirmed`. To correct a true one, submit it under `findings` instead, with its quote as
      it is. Add no new findings.
      ${% for rule in inputs.rules %}
      A rule of the team: ${{ rule }}
      ${% endfor %}
      ${{ inputs.focus }}

      The findings to refute, in ${{ item.path }}:
      ${{ upstream.findings }}

  summary:
    needs: refute
    if: always() and tasks.review.outputs
    agent: reviewer
    output: findings
    filters: false
    max_turns: 20
    prompt: |
      ${% set parts = tasks.review.results %}
      Take a last look at a whole change. Each package has been reviewed by itself, and its findings
      have been checked.
      ${% if parts | length > 1 %}

      1. Look across the packages, for a defect that no reviewer of one could see: a name, format,
         unit or order that changed on one side of a boundary and not on the other. Submit only such
         defects as findings, after you have checked them in the code. Most changes have none.
      2. If two findings below are one fault seen from two places, list under `duplicates` the one
         that is further from the fix. Do not submit a finding below again.
      ${% else %}
      This change has one package, so submit no new findings.
      ${% endif %}

      Write the summary of a code review for the change's author, as your `summary`, in at most 120
      words: what the change does, then in one sentence what most needs attention. The findings are
      shown beside it, so do not repeat them, and claim nothing about what was not reviewed.
      ${% for rule in inputs.rules %}
      A rule of the team: ${{ rule }}
      ${% endfor %}
      ${{ inputs.focus }}

      Findings that stand:
      ${% for finding in tasks.refute.findings %}
      - id ${{ finding.id }}, ${{ finding.severity }}, ${{ finding.path }}: ${{ finding.title }}
        ${{ finding.body | indent(2) }}
      ${% else %}
      None.
      ${% endfor %}

      ${% set is_short = parts | map(attribute='item.diff') | map('length') | sum <= 20000 %}
      ${% if is_short %}
      The change:
      ${% else %}
      The change is long, so here are its files and its reviewers' notes. Read the diffs of its main
      files, in one reply, before you write.
      ${% endif %}
      ${% for part in parts %}

      Package ${{ part.item.path }}${{ '' if part.status == 'succeeded' else ', which was not reviewed' }}:
      ${% if is_short %}
      ${{ part.item.diff | numbered }}
      ${% else %}
      ${{ part.item.files | join(', ') }}
      ${{ part.summary or '' }}
      ${% endif %}
      ${% endfor %}
