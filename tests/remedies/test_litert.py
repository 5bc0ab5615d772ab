"""Remedies for ``.tflite`` files that are written op by op, as other converters write them."""

from contextlib import closing

import numpy as np
import pytest

from pytest_edgeconform import backends
from pytest_edgeconform.backends.artifact import Artifact
from pytest_edgeconform.backends.litert.author import Author, schema
from pytest_edgeconform.formats import tflite
from tests.litert.models import edited, one_op, sign
from tests.remedies.following import ON_GPU, follows, printed, static_findings
from tests.remedies.litert_programs import IMAGE, PAIRS, Op, V, X, floats, real
from tools.litert_probes.program import build


@pytest.fixture
def opened(tmp_path):
    def artifact(content, backend="litert-gpu", **settings):
        (path := tmp_path / f"{len([*tmp_path.iterdir()])}.tflite").write_bytes(content)
        chosen = backends.get(backend)
        settings = chosen.settings({"precision": "fp32", **settings})
        return closing(Artifact(tflite.read(path), chosen, settings, chosen.policy))

    return artifact


@pytest.fixture
def judged(opened):
    def text(content, backend="litert-gpu", **settings):
        with opened(content, backend, **settings) as artifact:
            return printed(static_findings(artifact))

    return text


@pytest.mark.parametrize("name", PAIRS)
def test_the_remedy_cures_the_program(name, opened, judged):
    claim, *programs, same, settings = PAIRS[name]
    faulty, followed = map(build, programs)
    claim.hold(judged(faulty.content, **settings), judged(followed.content, **settings))
    expected = [*followed.outputs.values()]
    for ours, theirs in zip(expected, faulty.outputs.values(), strict=True) if same else ():
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
    if ON_GPU:
        with opened(followed.content, **settings) as artifact:
            obtained = artifact.run([*followed.inputs.values()])
        for ours, theirs in zip(obtained, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=0.02 * np.abs(theirs).max())


def negation(shape, dtype="float32", count=1):
    author = Author()
    results = [author.tensor(shape, dtype) for _ in range(count)]
    for result in results:
        author.op("NEG", [author.input(shape, dtype)], [result])
    return author, results


def negated(shape, dtype="float32"):
    author, results = negation(shape, dtype)
    return author.finish(results)


@follows(rule="litert.tensor-size")
def test_a_tensor_that_is_too_large(judged):
    yield judged(negated([1, 2048, 2048, 12]))
    yield judged(negated([1, 1024, 2048, 12]))


CUSTOM = {"builtinCode": 32, "deprecatedBuiltinCode": 32, "customCode": "FlexTanh"}


@follows(rule="litert.custom-op")
def test_a_custom_op(judged):
    yield judged(one_op(**CUSTOM))
    yield judged(one_op())


@follows("write it in builtin ops", rule="litert.conservative")
def test_a_flex_op_on_an_old_phone(judged):
    yield judged(one_op(**CUSTOM), profile="conservative")
    yield judged(one_op(), profile="conservative")


@follows("write it in other ops", rule="litert.missing-kernel")
def test_an_op_with_no_kernel(judged):
    yield judged(one_op("STABLEHLO_TANH"), "litert-cpu")
    yield judged(one_op("TANH"), "litert-cpu")


@follows(rule="litert.unknown-op")
def test_an_op_that_is_newer_than_the_profile(opened, monkeypatch):
    with opened(one_op(), "litert-cpu") as artifact:
        (node,) = artifact.model.nodes()
        node.op = "BUILTIN_300"
        yield printed(artifact.check_rules(static=True).findings)
        yield printed(artifact.check_rules().findings)


@follows(rule="litert.quantized-axis")
def test_scales_that_do_not_fit(judged):
    def with_scales(count):
        def edit(model):
            scales = schema.QuantizationParametersT(scale=[1.0] * count, zeroPoint=[0] * count)
            scales.quantizedDimension = 1
            model.subgraphs[0].tensors[0].quantization = scales

        return judged(edited(one_op(), edit), "litert-cpu")

    yield from map(with_scales, (3, 4))


@follows(rule="litert.input-names")
def test_two_inputs_with_one_name(judged):
    author, results = negation([1, 4], count=2)
    for index in author.graph.inputs:
        author.graph.tensors[index].name = "x"
    yield judged(author.finish(results))
    sign(
        author,
        "run",
        dict(zip("ab", author.graph.inputs, strict=True)),
        dict(zip("cd", results, strict=True)),
    )
    yield judged(author.finish(results))


@follows(rule="litert.io-type")
def test_a_type_that_the_browser_cannot_pass(judged):
    yield judged(negated([1, 4], "int16"), "litert-web", version="2.5")
    yield judged(negated([1, 4], "int32"), "litert-web", version="2.5")


@follows(rule="litert.dynamic-input")
def test_a_dynamic_size_in_the_browser(judged):
    for rows in (-1, 1, 2):
        yield judged(build(Op("NEG", X(rows, 4))).content, "litert-web", version="2.5")


@follows(rule="litert.transpose-conv", rewrites=("zero_stuff_conv_transpose",))
def test_a_transposed_convolution_with_same_padding(judged):
    """The converter does not write this padding, so the rewrite's result is written here too."""
    kernel, strides = floats(4, 3, 3, 8), {"stride_w": 2, "stride_h": 2}
    faulty = build(
        Op("TRANSPOSE_CONV", V([1, 7, 7, 4]), real(kernel), IMAGE, out="float32", **strides)
    )
    yield judged(faulty.content)
    stuffed = Op("PAD", Op("RESHAPE", IMAGE, V([1, 4, 4, 8])), V([[0, 0], [0, 0], [0, 0], [0, 8]]))
    stuffed = Op(
        "PAD", Op("RESHAPE", stuffed, V([1, 4, 8, 8])), V([[0, 0], [0, 0], [0, 8], [0, 0]])
    )
    stuffed = Op("SLICE", Op("RESHAPE", stuffed, V([1, 8, 8, 8])), V([0] * 4), V([1, 7, 7, 8]))
    flipped = real(kernel[:, ::-1, ::-1])
    followed = build(Op("CONV_2D", stuffed, flipped, real([0] * 4), stride_w=1, stride_h=1))
    np.testing.assert_allclose(followed.outputs["output0"], faulty.outputs["output0"], atol=1e-4)
    yield judged(followed.content)


@pytest.mark.gpu
@follows(rule="litert.unjudged")
def test_what_the_profile_cannot_judge(opened, tmp_path, check):
    made = build(Op("CAST", Op("CAST", X(1, 8, span=(0, 99)), out="uint32"), out="float32"))
    (tmp_path / "m.tflite").write_bytes(made.content)
    np.savez(tmp_path / "g.npz", input_0=made.inputs["t0"], output_0=made.outputs["output0"])
    yield check(tmp_path / "m.tflite", "litert-gpu", static=True)
    yield check(tmp_path / "m.tflite", "litert-gpu", golden="g.npz")
