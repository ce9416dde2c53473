name: audit
description: Look for serious defects in the whole repository, try to refute each, and summarize.

inputs:
  focus:
    default: ""
    description: What to look for above all, or leave alone.
  exclude:
    type: list
    default: []
    description: Globs or folders to leave out.
  budget:
    type: number
    default: 50
    description: The cap, in US dollars.

budget:
  usd: ${{ inputs.budget }}

tasks:
  audit:
    for_each:
      packages: true
      exclude:
        - ${{ inputs.exclude }}
        - "**/{node_modules,vendor,third_party}"
        - "**/{*.lock,*-lock.json,*-lock.yaml,go.sum,*.min.js,*.map,*.snap}"
        - "**/*.{png,jpg,jpeg,gif,webp,ico,pdf,ttf,otf,woff,woff2,mp3,mp4,zip,gz,jar}"
      batch_size: 25
    agent: reviewer
    output: findings
    max_turns: 60
    prompt: |
      Audit some files of a code base that is in use. Other auditors have the other files.
      Read each source file in your list, and follow its callers where you need to.

      Report only defects that a maintainer would fix this month: security holes, lost or corrupted
      data, crashes, races, leaks and wrong results. Do not report:
      - style, naming, structure, duplication, comments or missing tests;
      - what a compiler, a type checker or a linter will catch;
      - anything in generated, vendored or example code, or made-up secrets in tests;
      - hardening that no reachable input calls for, or speed that nobody has measured;
      - limits that the code or its documentation already states.

      Severity: critical is a security hole or lost data that ordinary use can reach; high is a
      crash, a leak or wrong behaviour in ordinary use; medium is any of these in a rare case; low is
      a real defect that does little harm.
      Name in your summary any file that you did not read.
      ${{ inputs.focus }}

      The files to audit, in ${{ item.path }}:
      ${{ item.files | join('\n') }}

  refute:
    for_each: {task: audit}
    if: upstream.findings
    agent: reviewer
    output: findings
    max_turns: 30
    prompt: |
      Another auditor reported the findings below. A false one costs a maintainer time and trust, so
      try to refute each: read the code, its callers and its tests.

      Refute a finding if a guard, a type or every caller rules it out, if it is a matter of taste,
      or if you cannot name the input that triggers it. List each false one under `refuted`, with its
      id and the reason, and the id of each true one under `confirmed`. To correct a true one, submit
      it under `findings` instead, with its quote as it is. Add no new findings.
      ${{ inputs.focus }}

      The findings to refute, in ${{ item.path }}:
      ${{ upstream.findings }}

  summary:
    needs: refute
    if: always() and tasks.refute.findings
    agent: explore
    max_turns: 5
    prompt: |
      Write the summary of a code audit for the maintainers, in at most 200 words: the patterns among
      these findings, and where to begin. They are shown beside your text, so do not list them.

      ${% for finding in tasks.refute.findings %}
      - ${{ finding.severity }}, ${{ finding.path }}: ${{ finding.title }}
      ${% endfor %}
