# Every Friday: review each Python file, fix what the reviews find, wait for CI, and report.
id: audit
params: [{name: repo, required: true}, {name: depth, default: quick}]
outputs: [summary]
budget: {max_cost_micros: 5000000}
schedule: {cron: "0 9 * * FRI", time_zone: Europe/Paris, task: {title: Weekly audit, params: {repo: app}}}
nodes:
  - {id: list, command: git ls-files '*.py', outputs: [stdout]}
  - id: review
    for_each: {input: stdout, max_parallel: 8}
    prompt: Review the file named in `item`.
    outputs: [{name: findings, schema: {type: array, items: {type: string}}}]
    retry: {max_attempts: 3, initial_delay: 10s}
    runs_on: [gpu]
  - {id: fix, workflow: fix-and-review, inputs: [findings, repo], outputs: [change]}
  - {id: ci, wait: {signal: ci, timeout: 7200s}, outputs: [status]}
  - {id: report, inputs: [change, status], outputs: [summary]}
edges: [{source: list, target: review}, {source: review, target: fix}, {source: fix, target: ci}, {source: ci, target: report}]
