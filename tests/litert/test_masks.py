"""The rule on a softmax whose line can start with -inf. The recorded probes have more forms."""

import subprocess
import sys

import numpy as np
import pytest

from tests.litert.test_profile import findings
from tools.litert_probes.program import Op, V, X

ZERO, SCORES = V(0, "float32"), X(1, 2, 8, 8)


def masked(mask, value=-np.inf):
    """The scores, with ``value`` wherever the mask is not above zero."""
    visible = Op("GREATER", mask, ZERO, out="bool")
    return Op("SELECT_V2", visible, SCORES, V(value, "float32"), out="float32")


def softmax(scores):
    return Op("SOFTMAX", scores, beta=1.0)


def behind_a_visible_key(mask):
    return Op("CONCATENATION", V([[[[1]]]], "float32"), mask, axis=3)


KEYS, QUERIES = X(1, 1, 1, 8), X(1, 1, 8, 1)


@pytest.mark.parametrize(
    ("scores", "precision"),
    [
        (masked(KEYS), "fp32"),
        (masked(KEYS, -1e9), "fp16"),
        (masked(Op("RESHAPE", X(1, 2, 4), V([1, 1, 1, 8]))), "fp32"),
        (masked(Op("SLICE", X(1, 1, 1, 12), V([0, 0, 0, 0]), V([1, 1, 1, 8]))), "fp32"),
        (masked(Op("TILE", KEYS, V([1, 2, 8, 1]))), "fp32"),
        (masked(Op("PAD", X(1, 1, 1, 4), V([[0, 0]] * 3 + [[4, 0]]))), "fp32"),
        (Op("TRANSPOSE", masked(QUERIES), V([0, 1, 3, 2])), "fp32"),
    ],
)
def test_a_mask_that_can_hide_the_first_keys_fails(written, scores, precision):
    (finding,) = findings(written(softmax(scores))[0], precision=precision)
    assert finding.rule == "litert.softmax-masked-start"
    assert finding.rewrite == "floor_softmax_scores"


@pytest.mark.parametrize(
    "scores",
    [
        masked(KEYS, -1e9),
        masked(QUERIES),
        masked(behind_a_visible_key(X(1, 1, 1, 7))),
        Op("MAXIMUM", masked(KEYS), V(-1e4, "float32")),
    ],
)
def test_a_mask_that_is_finite_or_spares_the_start_or_hides_whole_lines_passes(written, scores):
    assert findings(written(softmax(scores))[0], precision="fp32") == []


def test_a_mask_that_no_input_decides_is_not_made_up(written):
    ones = Op("ABS", V(np.ones(KEYS.shape), "float32"))
    found = findings(written(softmax(masked(ones)))[0], precision="fp32")
    assert [finding.rule for finding in found] == ["litert.constant-operand"]


def test_a_small_mask_is_judged_without_numpy(written):
    model, _, _ = written(softmax(masked(KEYS, -1e4)))
    code = (
        "import sys; from pathlib import Path;"
        "from pytest_edgeconform.formats import tflite;"
        "from pytest_edgeconform.profiles.litert import profile;"
        "settings = {'profile': 'accelerator', 'precision': 'fp16', 'version': '2.3'};"
        "assert not profile(settings).findings(tflite.read(Path(sys.argv[1])));"
        "assert 'numpy' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, model.path], check=False).returncode == 0
