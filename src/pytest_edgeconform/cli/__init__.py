"""The ``edgeconform`` command."""
