"""A session on an adapter that reports success and computes nothing."""

import numpy as np

from pytest_edgeconform.backends.onnx.session import Session


class Garbage(Session):
    def run(self, feeds):
        return [np.zeros_like(output) for output in super().run(feeds)]
