# A review loop that other workflows call, such as audit.yaml.
id: fix-and-review
params: [{name: findings, required: true}, {name: repo, required: true}]
outputs: [change]
nodes:
  - {id: fix, prompt: Fix each of the findings., inputs: [findings, repo], outputs: [change]}
  - id: check
    prompt: Review the change.
    inputs: [findings, change]
    outputs: [{name: verdict, choices: [approve, revise]}]
edges:
  - {source: fix, target: check}
  - {source: check, target: fix, loop: {max: 3, until: {output: verdict, eq: approve}}}
