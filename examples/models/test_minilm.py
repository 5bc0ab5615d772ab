"""A text encoder: integer keyword inputs, a dynamic or a padded length, and fuzzed padding."""

from pathlib import Path

from hub_pins import MINILM
from transformers import AutoTokenizer, BertModel

import pytest_edgeconform as edge
from pytest_edgeconform.fuzz import token_padding_result, token_sequences
from pytest_edgeconform.rewrites import broadcast_padding_mask, explicit_attention, fold_constants


def tokenize(text, snapshot, length):
    padding = {"padding": "max_length", "max_length": int(length)} if length != "n" else {}
    tokens = AutoTokenizer.from_pretrained(snapshot)(text, return_tensors="np", **padding)
    return {name: array.astype("int32") for name, array in tokens.items()}


recipe = edge.Recipe(
    name="minilm",
    pin=MINILM,
    load=lambda folder: edge.from_pretrained(BertModel, folder),
    params=[edge.Param("length", "32", "the padded length, or n for a dynamic one")],
    rewrites=[broadcast_padding_mask, explicit_attention, fold_constants],
    programs=lambda length: [
        edge.Program(
            "encoder",
            inputs=dict.fromkeys(["input_ids", "attention_mask"], f"int32[1,{length}]"),
            outputs={"last_hidden_state": f"float32[1,{length},384]"},
            dynamic={"n": (2, 256)} if length == "n" else {},
            feed=tokenize,
        )
    ],
    samples={
        "short": "Where is the station?",
        "long": "The night train to Vienna was late, so we waited in the cafe and played chess.",
    },
    backends=["webgpu", "litert-gpu", "litert-cpu", "onnx-webgpu", "onnx-web", "litert-web"]
    + [edge.Target(name, params={"length": "n"}) for name in ("xnnpack", "onnx")],
)


class TestMiniLM(edge.ConformanceSuite):
    recipe = recipe
    snapshots = Path(__file__).parent / "snapshots"

    def test_padding(self, edge_case, edge_build, edge_runner, edge_require):
        sentences = token_sequences(32, range(1000, 30522), prefix=[101], suffix=[102])
        edge_require(token_padding_result(edge_build, edge_case, sentences, 32, examples=20))
