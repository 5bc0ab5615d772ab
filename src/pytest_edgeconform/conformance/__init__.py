"""The judge. Suites, gate files, the command and the assertion all get their verdict here."""
