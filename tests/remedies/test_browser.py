"""Remedies for the runtimes in a real browser."""

from contextlib import closing

import pytest

from pytest_edgeconform.backends.litert.author import Author, schema
from tests.gate.samples import write_onnx
from tests.onnx_backend.models import artifact
from tests.remedies.following import follows, printed
from tests.remedies.test_litert import negated, opened

__all__ = ["opened"]

pytestmark = pytest.mark.browser


@pytest.fixture
def on_web(opened):
    def text(content):
        with opened(content, "litert-web") as artifact:
            return printed(artifact.check_load().findings)

    return text


@follows("give the model float32, int32 or uint8")
def test_a_type_that_the_library_cannot_pass(on_web):
    yield from (on_web(negated([1, 4], dtype)) for dtype in ("int64", "int32"))


def product(batch):
    author = Author()
    operands = author.input([batch, 16, 96]), author.input([batch, 96, 16])
    result = author.tensor([batch, 16, 16])
    author.op("BATCH_MATMUL", operands, [result], schema.BatchMatMulOptionsT())
    return author.finish([result])


@follows("split the tensor, or the op's inputs", " (often the batch", "; if your visitors")
def test_a_product_past_a_limit_of_the_device(on_web):
    yield from (on_web(product(batch)) for batch in (512, 256))


@follows("check it on a machine whose GPU has fp16")
def test_an_adapter_with_no_fp16(tmp_path):
    for dtype in ("float16", "float"):
        path = write_onnx(tmp_path / "m.onnx", ends=f"({dtype}[3, 4] x) => ({dtype}[3, 4] y)")
        with closing(artifact(path, "onnx-web", adapter="software")) as file:
            yield printed(file.check_load().findings)
