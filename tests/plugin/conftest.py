from tests.plugin.project import project  # noqa: F401
