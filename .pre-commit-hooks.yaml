- id: edgeconform
  name: edgeconform
  description: Check the exported models that the repository's gate files name.
  language: python
  entry: edgeconform check
  args: [--static]
  pass_filenames: false
  # A commit that only deletes a model must fail too, and pre-commit does not list deleted files.
  always_run: true
  # With no list it would also run on each commit message and checkout, where those are hooked.
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
