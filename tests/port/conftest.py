from tests.gate.fixtures import edgeconform, repo
from tests.plugin.project import project

__all__ = ["edgeconform", "project", "repo"]
