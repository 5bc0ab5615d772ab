name: models
on: [push, pull_request]

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Replace the URL with your copy's, and COMMIT with the commit that you have reviewed.
      - run: pip install "pytest-edgeconform @ git+https://example.com/pytest-edgeconform.git@COMMIT"
      - run: pytest --edge-markdown="$GITHUB_STEP_SUMMARY" --edge-report=report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: edgeconform-report
          path: report.html
