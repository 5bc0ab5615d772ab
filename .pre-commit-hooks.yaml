- id: edgeconform
  name: edgeconform
  description: Check the exported models that the repository's gate files name.
  language: python
  entry: edgeconform check
  args: [--static]
  pass_filenames: false
  # A commit that only deletes a model must fail too, and pre-commit does not list deleted files.
  always_run: true
