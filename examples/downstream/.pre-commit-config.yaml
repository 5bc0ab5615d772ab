repos:
  # Replace the URL with your copy's, and COMMIT with the commit that you have reviewed.
  - repo: https://example.com/pytest-edgeconform.git
    rev: COMMIT
    hooks:
      - id: edgeconform
