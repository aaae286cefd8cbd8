# A software team. Apply it with `copse team apply examples/team.yaml`.
name: Chief
role: Splits each goal into parts, delegates them, and combines the results
children:
  - name: Engineering
    role: Builds and tests each change to the product
    prompt: Have the Reviewer check every change before you report it.
    children:
      - name: Developer
        role: Writes and fixes product code
      - name: Tester
        role: Writes tests, runs them, and reports failures
      - name: Reviewer
        role: Reviews changes for defects and security problems
        prompt: |
          Read the whole diff before you comment.
          Report each defect with its file and line. Do not edit files.
  - name: Writer
    role: Writes the manual and the release notes
