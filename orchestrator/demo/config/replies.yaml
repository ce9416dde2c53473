# Scripted replies for the demo. No model is asked, and the calls in them really run.
sessions:
  - when: "The package to review: packages/money"
    replies:
      - calls: [read_file: {path: packages/money/lib.sh}]
      - calls:
          - submit_result:
              summary: Adds `dollars`, which misprints cents below ten.
              output:
                findings:
                  - &padding
                    path: packages/money/lib.sh
                    line: 3
                    quote: printf '%d.%d\n' $(($1 / 100)) $(($1 % 100))
                    severity: high
                    title: Cents below ten lose their leading zero
                    body: 305 cents print as 3.5, which reads as 350 cents.
                    suggestion: "    printf '%d.%02d\\n' $(($1 / 100)) $(($1 % 100))"

  - when: "The package to review: packages/text"
    replies:
      - calls: [read_file: {path: packages/text/lib.sh}]
      - calls:
          - submit_result:
              summary: Adds `shout`.
              output:
                findings:
                  - path: packages/text/lib.sh
                    line: 3
                    quote: printf '%s\n' "$1"
                    severity: medium
                    title: A percent sign in the text is read as a format
                    body: "`shout 100%` may print garbage."

  - when: "The package to review: packages/version"
    replies:
      - calls:
          - read_file: {path: packages/version/lib.sh}
          - grep: {pattern: newest}
      - calls:
          - submit_result:
              summary: Adds `newest`, which sorts versions as text.
              output:
                findings:
                  - &sorting
                    path: packages/version/lib.sh
                    line: 3
                    quote: printf '%s\n' "$@" | sort | tail -n 1
                    severity: high
                    title: Versions are compared as text
                    body: "`newest 1.9 1.10` gives 1.9."

  - when: The findings to refute, in packages/money
    replies:
      - calls: [grep: {pattern: dollars}]
      - calls: [submit_result: {summary: It stands., output: {findings: [*padding]}}]

  - when: The findings to refute, in packages/text
    replies:
      - calls: [read_file: {path: packages/text/lib.sh}]
      - calls:
          - submit_result:
              summary: The text is an argument of printf, not its format.
              output: {findings: []}

  - when: The findings to refute, in packages/version
    replies:
      - calls: [read_file: {path: packages/version/test.sh}]
      - calls: [submit_result: {summary: It stands., output: {findings: [*sorting]}}]

  - when: Write the summary of a code review
    replies:
      - calls:
          - submit_result:
              summary: >-
                The change adds helpers for money, text and versions. Two give wrong results for
                ordinary input, and should be fixed before it is merged.
              output: {findings: []}

  - when: Make the tests of packages/money pass
    replies:
      - calls:
          - edit_file: {path: packages/money/lib.sh, edits: [{old: "%d.%d", new: "%d.%02d"}]}
          - bash: {command: sh packages/money/test.sh}
      - calls: [submit_result: {summary: Pad cents to two digits}]

  # The first try is wrong, so `verify` sends it back.
  - when: Make the tests of packages/version pass
    replies:
      - calls:
          - edit_file: {path: packages/version/lib.sh, edits: [{old: "| sort |", new: "| sort -n |"}]}
      - calls: [submit_result: {summary: Sort versions as decimals}]
      - calls:
          - edit_file:
              path: packages/version/lib.sh
              edits: [{old: "sort -n", new: "sort -t . -k 1,1n -k 2,2n"}]
      - calls: [submit_result: {summary: Compare each part of a version as a number}]
