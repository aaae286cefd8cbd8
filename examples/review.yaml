# A writer drafts, and a critic sends the draft back until it is good, for three passes at most.
id: review
nodes:
  - id: writer
    prompt: Write what the task asks for. Give only the text.
    outputs: [draft]
  - id: critic
    prompt: As `verdict` give `good` or `revise`. As `notes` say what must change.
    inputs: [draft]
    outputs: [verdict, notes]
edges:
  - {source: writer, target: critic}
  - {source: critic, target: writer, loop: {max: 3, until: {output: verdict, eq: good}}}
