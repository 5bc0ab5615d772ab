from tests.gate.fixtures import edgeconform, repo

__all__ = ["edgeconform", "repo"]
