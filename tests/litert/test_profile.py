import pytest

from pytest_edgeconform.backends.litert import CPU, GPU
from pytest_edgeconform.checks.findings import Kind
from tests.litert import models
from tools.litert_probes.layers import conv
from tools.litert_probes.program import C, Op, V, X


def findings(model, backend=GPU, **settings):
    return backend.load_profile(backend.settings({"version": "2.3"} | settings)).findings(model)


@pytest.mark.parametrize(
    ("shape", "inner", "precision", "kind"),
    [
        ([1, 1024, 1024, 32], False, "fp32", None),
        ([1, 1025, 1024, 32], False, "fp32", Kind.WRONG),
        ([1, 4096, 2049, 1], False, "fp16", Kind.WRONG),
        ([1, 2000000], False, "fp32", None),
        ([1, 5000000], False, "fp32", Kind.WRONG),
        ([1, 2048, 1024, 32], True, "fp32", None),
        ([1, 2100, 512, 32], True, "fp32", Kind.REFUSED),
        ([1, 2100, 512, 32], True, "fp16", None),
    ],
)
def test_size_limits(written, read, shape, inner, precision, kind):
    def grow(model):
        model.subgraphs[0].tensors[1 if inner else 2].shape = shape

    model, _, _ = written(Op("NEG", Op("NEG", X(1, 4))))
    found = findings(read(models.edited(model.path.read_bytes(), grow)), precision=precision)
    assert [finding.kind for finding in found] == [kind] * bool(kind)


def test_a_layer_scale_is_named_with_its_module_and_rewrite(written, read):
    def name(model):
        model.subgraphs[0].tensors[-1].name = "net.Vit/net.Block_3/net.LayerScale_ls1;"

    model, _, _ = written(Op("MUL", Op("FULLY_CONNECTED", X(1, 5, 8), C(8, 8), C(8)), C(1, 1, 8)))
    (finding,) = findings(read(models.edited(model.path.read_bytes(), name)))
    assert (finding.kind, finding.op, finding.rewrite) == (Kind.WRONG, "MUL", "fold_layer_scale")
    assert finding.where == ("Block[3].ls1",)


def test_a_fused_projection_gets_its_rewrite(written):
    projected = Op("FULLY_CONNECTED", X(1, 5, 8), C(24, 8), C(24), keep_num_dims=True)
    for shape, rewrite in [([1, 5, 3, 2, 4], "split_qkv"), ([1, 5, 4, 2, 3], "lower_rank")]:
        model, _, _ = written(
            Op("TRANSPOSE", Op("RESHAPE", projected, V(shape)), V([2, 0, 3, 1, 4]))
        )
        assert [finding.rewrite for finding in findings(model)] == [rewrite] * 2


@pytest.mark.parametrize(
    ("op", "code", "on_gpu", "on_cpu"),
    [
        ("TANH", {}, None, None),
        ("TANH", {"version": 3}, Kind.FALLBACK, None),
        ("TANH", {"version": 9}, Kind.REFUSED, Kind.REFUSED),
        ("STABLEHLO_SORT", {}, Kind.REFUSED, Kind.REFUSED),
        ("CUSTOM", {"customCode": "FlexErf"}, Kind.REFUSED, Kind.REFUSED),
        ("CUSTOM", {"customCode": "TFLite_Detection_PostProcess"}, Kind.FALLBACK, None),
        ("CUSTOM", {"customCode": "Resampler"}, Kind.UNVERIFIED, Kind.REFUSED),
        ("LSTM", {}, Kind.UNVERIFIED, None),
        ("GELU", {"builtinCode": 999}, Kind.UNVERIFIED, Kind.UNVERIFIED),
        ("CONV_2D", {}, Kind.UNVERIFIED, None),
    ],
)
def test_ops_that_are_missing_or_unknown(read, op, code, on_gpu, on_cpu):
    model = read(models.one_op(op, **code))
    for backend, kind in [(GPU, on_gpu), (CPU, on_cpu)]:
        assert [finding.kind for finding in findings(model, backend)] == [kind] * bool(kind)


def test_scales_that_do_not_fit_their_axis(written, read):
    def spoil(model):
        given = model.subgraphs[0].tensors[2].quantization
        given.scale, given.zeroPoint, given.quantizedDimension = [1.0] * 4, [0] * 4, 3

    image = X(1, 3, 3, 4, dtype="qint8")
    model, _, _ = written(conv(image, C(4, 1, 1, 4, dtype="qint8"), C(4, dtype="qint32")))
    spoiled = read(models.edited(model.path.read_bytes(), spoil))
    for backend in (CPU, GPU):
        assert findings(model, backend) == []
        assert [finding.rule for finding in findings(spoiled, backend)] == ["litert.quantized-axis"]


@pytest.mark.parametrize(
    ("op", "rewrite"),
    [
        (Op("GATHER", X(1, 5, 8), V([0, 2]), axis=1), ""),
        (Op("TOPK_V2", X(1, 8), V(2), out="float32 int32"), ""),
        (Op("PACK", X(1, 8), X(1, 8), values_count=2, axis=1), ""),
        (Op("SPLIT", V(1), X(1, 8), out="float32 float32", num_splits=2), ""),
        (Op("RESIZE_BILINEAR", X(1, 2, 2, 4), V([5, 5]), align_corners=True), "resize_by_matmul"),
        (
            Op(
                "TRANSPOSE_CONV",
                V([1, 4, 4, 4]),
                C(4, 2, 2, 4),
                X(1, 2, 2, 4),
                out="float32",
                stride_w=2,
                stride_h=2,
            ),
            "zero_stuff_conv_transpose",
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_conservative_profile_bans_what_this_accelerator_runs(written, op, rewrite):
    model, _, _ = written(op)
    assert findings(model) == []
    (finding,) = findings(model, profile="conservative")
    assert (finding.kind, finding.op, finding.rewrite) == (Kind.POLICY, op.name, rewrite)


def test_the_conservative_profile_keeps_the_accelerator_s_rules(written):
    resized = Op("RESIZE_BILINEAR", X(1, 2, 2, 4), V([5, 5]), half_pixel_centers=True)
    assert findings(written(resized)[0], profile="conservative") == []
    (finding,) = findings(written(Op("ADD", X(3, 4), C(3, 4)))[0], profile="conservative")
    assert finding.kind is Kind.WRONG
