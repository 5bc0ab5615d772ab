import re
from contextlib import closing

import pytest

from tests.onnx_backend.models import NESTED, artifact, save


@pytest.mark.gpu
def test_the_adapter_is_the_device_that_the_loader_opened(tmp_path):
    with closing(artifact(save(tmp_path, NESTED), "onnx-webgpu")) as subject:
        adapter, log = subject.runner.adapter, subject.runner._worker.log
    opened = set(re.findall(r'Using "(.*?)"', log))
    assert ("not named" in adapter) == (not opened)
    assert all(name in adapter for name in opened)
