"""The models in which faults are planted, each with its samples and its idea of an answer."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from torch import nn

import pytest_edgeconform as edge
from examples.models.hub_pins import MINILM, RESNET18

Edit = Callable[[nn.Module], None]
#: Whether two sets of outputs, one for each sample, give another answer to the model's user.
Differs = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], bool]


@dataclass(frozen=True)
class Subject:
    """A model with one input and one output."""

    model: nn.Module
    samples: Sequence[torch.Tensor]
    differs: Differs
    #: Faults that need another export: by kind and description, an edit to a copy of the model.
    edits: Mapping[tuple[str, str], Edit] = field(default_factory=dict)
    #: The eps of its norms, where the file holds it as a number.
    eps: float | None = None
    #: For the ends of some parameters' names, the axis that holds heads and the number of them.
    heads: Mapping[str, tuple[int, int]] = field(default_factory=dict)


def classifier() -> Subject:
    """ResNet-18 with its published weights. The answer is the best class."""
    with tempfile.TemporaryDirectory() as folder:
        weights = _fetch(RESNET18, folder) / "model.safetensors"
        model = edge.load_weights(timm.create_model("resnet18"), weights).eval()
    norms = {name: m for name, m in model.named_modules() if isinstance(m, nn.BatchNorm2d)}

    def fold(model: nn.Module, name: str, eps: float) -> None:
        """Exporters fold each norm into its convolution. Done here, the weights can be found."""
        conv = name.replace("bn", "conv").replace("downsample.1", "downsample.0")
        norms[name].eps = eps
        model.set_submodule(conv, nn.utils.fuse_conv_bn_eval(convs[conv], norms[name]))
        model.set_submodule(name, nn.Identity())

    convs = dict(model.named_modules())
    for name in norms:
        fold(model, name, 1e-5)
    edits = {
        ("eps", "bn1 has 1e-3"): lambda model: fold(model, "bn1", 1e-3),
        ("eps", "layer4.0.bn1 has 1e-3"): lambda model: fold(model, "layer4.0.bn1", 1e-3),
        **_activation("act1", nn.ReLU6()),
        **_activation("layer3.0.act1", nn.LeakyReLU()),
    }
    return Subject(model, _photos(160), best_differs, edits)


class Detector(nn.Module):
    """Gives a row for each query, as deployed detectors do: a box in pixels, then class scores."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        found = self.model(pixels)
        return torch.cat([found.pred_boxes * 640, found.logits.softmax(-1)[..., :-1]], -1)


def detector() -> Subject:
    """YOLOS, cut down, with seeded weights. The answer is each query's class and box, if any."""
    config = transformers.YolosConfig(
        **_SMALL, image_size=[96, 96], num_detection_tokens=24, num_labels=10
    )
    model = Detector(_seeded(transformers.YolosForObjectDetection(config)))
    with torch.no_grad():  # A trained detector is sure of some queries.
        model.model.class_labels_classifier.layers[-1].weight *= 6

    def labels(rows: np.ndarray) -> np.ndarray:
        return np.where(rows[..., 4:].max(-1) > 0.5, rows[..., 4:].argmax(-1), -1)

    def differs(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
        a, b = np.stack(ours), np.stack(theirs)
        moved = np.abs(a - b)[labels(b) >= 0][:, :4] > 1
        return bool((labels(a) != labels(b)).any() or moved.any())

    first, last = _named(model, transformers.activations.GELUActivation)
    edits = {**_activation(first, nn.GELU("tanh")), **_activation(last, nn.ReLU())}
    heads = {
        "o_proj.weight": (1, 4),
        "attention.output.dense.weight": (1, 4),
        "class_labels_classifier.layers.2.weight": (0, 1),
        "bbox_predictor.layers.2.weight": (0, 1),
    }
    return Subject(model.eval(), _photos(96), differs, edits, config.layer_norm_eps, heads)


class LanguageModel(nn.Module):
    """Gives the logits of each next token, with the special tokens suppressed."""

    def __init__(self, model: nn.Module, length: int) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("hidden", torch.ones(1, 1, length, length).triu(1))
        self.register_buffer("suppressed", -1e9 * (torch.arange(model.config.vocab_size) < 3))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        mask = self.hidden * torch.finfo(torch.float32).min
        return self.model(ids, attention_mask=mask, use_cache=False).logits + self.suppressed


def language_model() -> Subject:
    """Llama, cut down, with seeded weights. The answer is the greedy token at each position."""
    config = transformers.LlamaConfig(
        **_SMALL, vocab_size=512, num_key_value_heads=2, rms_norm_eps=1e-5
    )
    model = LanguageModel(_seeded(transformers.LlamaForCausalLM(config)), 24).eval()
    ones = torch.ones_like(model.hidden)
    first, last = _named(model, type(model.model.model.layers[0].mlp.act_fn))
    edits = {
        **_activation(first, nn.GELU()),
        **_activation(last, nn.Hardswish()),
        **_mask("a token sees the next one", hidden=ones.triu(2)),
        **_mask("a token sees only the last 20", hidden=ones.triu(1) + ones.tril(-20)),
        **_mask("a fourth token is suppressed", suppressed=-1e9 * (torch.arange(512) < 4)),
    }
    ids = torch.randint(3, 512, (4, 1, 24), generator=torch.Generator().manual_seed(0)).int()
    heads = {"o_proj.weight": (1, 4)}
    return Subject(model, list(ids), best_differs, edits, config.rms_norm_eps, heads)


class Encoder(nn.Module):
    """Gives one embedding for each row of token ids, in which 0 is padding."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.fill, self.pools_padding = model, torch.finfo(torch.float32).min, False

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        real = ids.float().clamp(max=1)
        mask = (1 - real)[:, None, None] * self.fill
        states = self.model.encoder(self.model.embeddings(ids), mask).last_hidden_state
        weights = (torch.ones_like(real) if self.pools_padding else real)[..., None]
        return (states * weights).sum(1) / weights.sum(1)


_SENTENCES = [
    "Where is the station?",
    "The night train to Vienna was late.",
    "We waited in the cafe and played chess.",
    "A cat sleeps on the warm stove.",
    "How much is a cup of coffee?",
    "The rocket left the pad at dawn.",
    "She won the game in twenty moves.",
    "My dog barks at the postman every morning.",
]


def encoder() -> Subject:
    """MiniLM's first two layers, with published weights. The answer is each sentence's three
    nearest neighbours, in order."""
    with tempfile.TemporaryDirectory() as name:
        folder = _fetch(MINILM, name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        bert = transformers.BertModel.from_pretrained(folder, attn_implementation="eager")
    tokens = tokenizer(_SENTENCES, padding="max_length", max_length=16, return_tensors="pt")
    # Most of the file would be the embeddings of words that no sample has.
    used, ids = tokens["input_ids"].unique(return_inverse=True)
    words = bert.embeddings.word_embeddings.weight[used].detach()
    bert.embeddings.word_embeddings = nn.Embedding.from_pretrained(words)
    bert.encoder.layer, bert.pooler = bert.encoder.layer[:2], None
    model = Encoder(bert).eval()

    def neighbours(outputs: Sequence[np.ndarray]) -> np.ndarray:
        rows = np.concatenate(outputs)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return np.argsort(-rows @ rows.T)[:, 1:4]

    def differs(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
        return not np.array_equal(neighbours(ours), neighbours(theirs))

    first, last = _named(model, transformers.activations.GELUActivation)
    edits = {
        **_activation(first, nn.GELU("tanh")),
        **_activation(last, nn.SiLU()),
        **_mask("attention sees the padding", fill=0.0),
        **_mask("the padding is masked with -10", fill=-10.0),
        **_mask("the mean takes in the padding", pools_padding=True),
    }
    heads = {"attention.output.dense.weight": (1, 12)}
    samples = list(ids.int().split(2))
    return Subject(model, samples, differs, edits, bert.config.layer_norm_eps, heads)


SUBJECTS: dict[str, Callable[[], Subject]] = {
    build.__name__: build for build in (classifier, detector, language_model, encoder)
}

_SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "attn_implementation": "eager",
}


def _fetch(pin: edge.Pin, folder: str) -> Path:
    pin.resolve(None, ["apache-2.0"], Path(folder))
    return Path(folder)


def _seeded(model: nn.Module) -> nn.Module:
    """Random weights of a size at which every layer matters, as it does after training."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if weight.ndim > 1:
                is_table = "embed_tokens" in name or weight.ndim == 3
                weight.copy_(noise * (0.3 if is_table else weight[0].numel() ** -0.5))
            else:
                weight.copy_(0.1 * noise + (0 if "bias" in name else 0.8))
    return model


def _photos(size: int) -> list[torch.Tensor]:
    photos = edge.photos("coffee", "chelsea", "astronaut", "rocket")
    return [torch.from_numpy(photo.pixels(size)) for photo in photos.values()]


def best_differs(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> bool:
    """Whether the largest entry of any row is another one."""
    return not np.array_equal(np.argmax(ours, -1), np.argmax(theirs, -1))


def _named(model: nn.Module, kind: type) -> list[str]:
    return [name for name, module in model.named_modules() if isinstance(module, kind)]


def _activation(name: str, other: nn.Module) -> dict[tuple[str, str], Edit]:
    return {("activation", f"{name} is {other}"): lambda model: model.set_submodule(name, other)}


def _mask(description: str, **attributes: object) -> dict[tuple[str, str], Edit]:
    def edit(model: nn.Module) -> None:
        for name, value in attributes.items():
            setattr(model, name, value)

    return {("mask", description): edit}
