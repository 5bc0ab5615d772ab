"""One part of a model: Whisper's encoder, on a synthesised sentence."""

import wave
from pathlib import Path

import numpy as np
from hub_pins import WHISPER
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

import pytest_edgeconform as edge
from pytest_edgeconform.rewrites import explicit_attention, fold_constants
from pytest_edgeconform.sources.speech import SPEECH


def log_mel(path, snapshot):
    with wave.open(str(path)) as clip:
        audio, rate = np.frombuffer(clip.readframes(-1), "<i2") / 2**15, clip.getframerate()
    return WhisperFeatureExtractor.from_pretrained(snapshot)(
        audio, sampling_rate=rate, return_tensors="np"
    )


both = edge.Target("litert-gpu", precisions=["fp16", "fp32"])
# Curing the overflow is not enough: rounding still leaves an error of 8e-2 (docs/fp16.md).
cause = "in fp16, the squares in the last three LayerNorms, or their sums, pass 65504"

program = edge.Program(
    "encoder",
    inputs={"input_features": "float32[1,80,3000]"},
    outputs={"last_hidden_state": "float32[1,1500,384]"},
    feed=log_mel,
)
recipe = edge.Recipe(
    name="whisper",
    pin=WHISPER,
    load=lambda folder: edge.from_pretrained(WhisperForConditionalGeneration, folder).model.encoder,
    rewrites=[explicit_attention, fold_constants],
    programs=[program],
    samples={"speech": SPEECH},
    backends=[
        "webgpu",
        "xnnpack",
        both,
        "litert-cpu",
        "onnx",
        "onnx-webgpu",
        "onnx-web",
        "litert-web",
    ],
    known_failures=[
        edge.KnownFailure("litert-gpu", ["shipped"], "fp16 overflow", cause, precision="fp16")
    ],
)


class TestWhisper(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
