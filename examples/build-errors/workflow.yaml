name: build-errors
description: Build, group the errors by file, fix each file, merge, and build again.

# The replies are scripted. `--model PROVIDER/MODEL` uses a real model.
model: scripted/any
providers:
  scripted: {api: script, file: replies.yaml}
budget: {usd: 2}

tasks:
  # Each line is FILE:LINE:COLUMN: error: MESSAGE.
  errors:
    run: "cc -fsyntax-only src/*.c 2>&1 | grep ': error: ' || true"
    output: lines

  fix:
    needs: errors
    for_each: ${{ tasks.errors.output | map('split', ':') | map('first') | unique | list }}
    paths: ${{ item }}
    verify: cc -fsyntax-only ${{ item }}
    prompt: |
      src/rect.h has changed. Make ${{ item }} compile again. Its errors:
      ${{ tasks.errors.output | select('startingwith', item ~ ':') | join('\n') }}

  # Orch warns that this fails at the start. No fix passes it alone, so the merge tries them together first.
  land:
    merge: fix
    branch: builds-again
    verify: cc -fsyntax-only src/*.c

  build:
    needs: land
    run: mkdir build && cc -o build/rect src/*.c && build/rect
