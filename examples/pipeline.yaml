id: pipeline
name: Issue to merge
description: Takes a GitHub issue to a merged pull request, with a review, tests and the approval of a person.

nodes:
  - id: triage
    name: Triage
    role: Decides whether an issue is ready for a coder
    prompt: >-
      The task names a GitHub issue. Read it, its comments and the code that it concerns. Change nothing. If
      it is unclear, or needs a product decision, end the run for a person. Otherwise give as `plan` the
      repository, the issue number, the change to make, and how to tell that it works.
    tools: [github]
    fail_once: true
    inputs: [{name: task, required: true}]
    outputs: [plan]
    position: {x: 0, y: 120}

  - id: claim
    name: Claim
    role: Takes the issue, so that nobody works on it twice
    prompt: >-
      Check whether somebody else is assigned to the issue in the plan, and whether a pull request for it is
      open. In either case, end the run with the matching marker. Otherwise assign the issue to yourself, and
      create a branch for it from the default branch. Give the branch's name, and nothing else, as `branch`.
    tools: [github]
    inputs: [{name: plan, required: true}]
    outputs: [branch]
    position: {x: 200, y: 120}

  - id: code
    name: Code
    role: Writes the change
    prompt: >-
      Carry out the plan on the given branch, in your working directory, with tests. Keep the change as small as
      the plan allows. If your work was sent back, deal with every point raised. Commit everything, push, and open
      a pull request unless the branch has one. Give as `change` the pull request's URL, the full hash of its last
      commit, and a short summary.
    tools: [github]
    fail_once: true
    inputs:
      - {name: plan, required: true}
      - {name: branch, required: true}
    outputs: [change]
    position: {x: 400, y: 120}

  - id: review
    name: Review
    role: Reviews the change
    prompt: >-
      Review the given commit against the plan, for correctness, security and missing tests. Change nothing.
      As `verdict` give one word: `approve` if it can be merged as it is, or `revise` if it has a real fault.
      Taste is not a fault. As `findings` give each fault with its file and line, or say what you checked.
    tools: [github]
    inputs:
      - {name: plan, required: true}
      - {name: change, required: true}
    outputs: [verdict, findings]
    position: {x: 600, y: 0}

  - id: test
    name: Test
    # Replace this with the project's own test command. It runs in the coder's workspace.
    command: make test
    outputs: [exit_code]
    position: {x: 600, y: 240}

  - id: approval
    name: Approval
    prompt: >-
      Should this change be merged? Give `decision` as `approve`, or as `revise` with a comment for the coder.
    approval: {timeout_days: 7}
    inputs:
      - {name: change, required: true}
      - {name: findings}
    outputs: [decision]
    position: {x: 800, y: 120}

  - id: merge
    name: Merge
    role: Merges the approved change
    prompt: >-
      Merge the pull request, but only if its last commit is still the given one and its checks pass. Push
      nothing, and override no branch protection. As `outcome` give one word: `merged`, or `blocked` if you
      could not merge. As `detail` give the merge commit's hash, or what the coder must put right.
    tools: [github]
    inputs: [{name: change, required: true}]
    outputs: [outcome, detail]
    position: {x: 1000, y: 120}

edges:
  - {source: triage, target: claim}
  - {source: claim, target: code}
  - {source: code, target: review}
  - {source: code, target: test}
  - {source: review, target: approval}
  - {source: test, target: approval}
  - {source: approval, target: merge}

  # Each check can send the work back. Work that never passes fails the run, and is not merged.
  - source: review
    target: code
    loop: {max: 3, until: {output: verdict, eq: approve}}
  - source: test
    target: code
    loop: {max: 3, until: {output: exit_code, eq: "0"}}
  - source: approval
    target: code
    loop: {max: 3, until: {output: decision, eq: approve}}
  - source: merge
    target: code
    loop: {max: 2, until: {output: outcome, eq: merged}}
