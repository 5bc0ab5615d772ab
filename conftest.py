from pytest_edgeconform import add_backend_alias as pytest_addoption  # noqa: F401
