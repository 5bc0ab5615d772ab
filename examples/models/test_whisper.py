"""One part of a model: Whisper's encoder, on a synthesised sentence."""

import wave
from pathlib import Path

import numpy as np
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from pytest_edgeconform import ConformanceSuite, Pin, Program, Recipe, from_pretrained
from pytest_edgeconform.rewrites import explicit_attention, fold_constants


def log_mel(path, snapshot):
    with wave.open(str(path)) as clip:
        audio, rate = np.frombuffer(clip.readframes(-1), "<i2") / 2**15, clip.getframerate()
    return WhisperFeatureExtractor.from_pretrained(snapshot)(
        audio, sampling_rate=rate, return_tensors="np"
    )


recipe = Recipe(
    name="whisper",
    pin=Pin(
        "openai/whisper-tiny",
        "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
        {
            "config.json": None,
            "preprocessor_config.json": None,
            "model.safetensors": "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
        },
    ),
    load=lambda folder: from_pretrained(WhisperForConditionalGeneration, folder).model.encoder,
    rewrites=[explicit_attention, fold_constants],
    programs=[
        Program(
            "encoder",
            inputs={"input_features": "float32[1,80,3000]"},
            outputs={"last_hidden_state": "float32[1,1500,384]"},
            feed=log_mel,
        )
    ],
    samples={"speech": Path(__file__).parent / "data" / "speech.wav"},
    backends=["webgpu", "xnnpack", "litert-gpu", "litert-cpu", "onnx", "onnx-webgpu"],
)


class TestWhisper(ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"
