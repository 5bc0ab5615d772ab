name: models
on: [push, pull_request]

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          lfs: true
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      # Replace the URL with your copy's, and COMMIT with the commit that you have reviewed.
      - run: pip install "pytest-edgeconform @ git+https://example.com/pytest-edgeconform.git@COMMIT"
      - run: pytest --edge-markdown="$GITHUB_STEP_SUMMARY" --edge-report=report.html
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: edgeconform-report
          path: report.html
