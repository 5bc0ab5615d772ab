"""More architectures, in the form of core.py. Rewrites may be developed against these."""

import torchvision
import transformers
from torch import nn
from zoo_parts import (
    DECODER,
    PIXELS,
    SMALL,
    STACKS,
    TEXT,
    VISION,
    entry,
    hf_model,
    noise,
    prompted,
    timm_model,
    tokens,
)


def deeplab():
    """DeepLabV3's head on the first blocks of MobileNetV2."""
    features = torchvision.models.mobilenet_v2(width_mult=0.5).features[:5]
    pyramid = torchvision.models.segmentation.deeplabv3.ASPP(16, (2, 4), 32)
    head = nn.Sequential(pyramid, nn.Conv2d(32, 5, 1))
    backbone = torchvision.models._utils.IntermediateLayerGetter(features, {"4": "out"})
    return torchvision.models.segmentation.DeepLabV3(backbone, head)


class RetinaHeads(nn.Module):
    """RetinaNet's feature pyramid and heads. An app decodes and suppresses the boxes itself."""

    def __init__(self):
        super().__init__()
        detection = torchvision.models.detection
        features = torchvision.models.mobilenet_v2(width_mult=0.5).features[:8]
        levels = {"4": "fine", "7": "coarse"}
        self.backbone = detection.backbone_utils.BackboneWithFPN(features, levels, [16, 32], 32)
        self.head = detection.retinanet.RetinaNetHead(
            32, 3, 5, lambda width: nn.GroupNorm(8, width)
        )

    def forward(self, x):
        return self.head(list(self.backbone(x).values()))


# Convolutional classifiers
resnet = timm_model("resnet26", layers=(1, 1, 1, 1), channels=(8, 16, 24, 32))
densenet = entry(
    lambda: torchvision.models.DenseNet(8, (2, 2), 16, num_classes=10), noise("x", 1, 3, 64, 64)
)
convnext_v2 = timm_model("convnextv2_atto", depths=(1, 1, 1, 1), dims=(16, 32, 48, 64))

# Vision transformers and hybrids
beit = hf_model(
    "BeitForImageClassification", PIXELS, **VISION, use_relative_position_bias=True, num_labels=10
)
maxvit = entry(
    lambda: torchvision.models.MaxVit((64, 64), 16, 4, [32, 64], [1, 1], 16, 0.0, num_classes=10),
    noise("x", 1, 3, 64, 64),
)
efficientvit = timm_model("efficientvit_b0", depths=(1, 1, 1, 1, 1), head_widths=(64, 64))
eva02 = timm_model(
    "eva02_tiny_patch14_224", img_size=64, patch_size=16, embed_dim=64, depth=2, num_heads=4
)

# Detection, segmentation and depth
detr = hf_model(
    "DetrForObjectDetection",
    PIXELS,
    **STACKS,
    num_queries=8,
    num_labels=5,
    backbone_config=transformers.ResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 48, 64],
        depths=[1, 1, 1, 1],
        layer_type="basic",
        out_indices=[3],
    ),
)
retinanet = entry(RetinaHeads, noise("x", 1, 3, 64, 64))
deeplab_v3 = entry(deeplab, noise("x", 1, 3, 64, 64))
sam_encoder = hf_model(
    "SamVisionModel",
    PIXELS,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    mlp_dim=128,
    output_channels=32,
    image_size=64,
    patch_size=8,
    window_size=3,
    global_attn_indexes=[1],
)
glpn = hf_model(
    "GLPNForDepthEstimation",
    PIXELS,
    num_encoder_blocks=2,
    depths=[1, 1],
    sr_ratios=[4, 2],
    hidden_sizes=[16, 32],
    patch_sizes=[7, 3],
    strides=[4, 2],
    num_attention_heads=[1, 2],
    mlp_ratios=[2, 2],
    decoder_hidden_size=16,
)

# Images with text
blip_matching = hf_model(
    "BlipForImageTextRetrieval",
    lambda seed: {"input_ids": tokens()(seed)["input_ids"], **PIXELS(seed), **tokens()(seed)},
    text_config=TEXT
    | {"num_hidden_layers": 1, "use_cache": False, "bos_token_id": 1, "sep_token_id": 2},
    vision_config=VISION | {"num_hidden_layers": 1},
    image_text_hidden_size=32,
)

# Text encoders
albert = hf_model("AlbertForMaskedLM", tokens(), **TEXT, embedding_size=32)
mpnet = hf_model("MPNetModel", tokens(), **TEXT)

# Decoders, without a cache
qwen3 = hf_model("Qwen3ForCausalLM", tokens(), **DECODER, head_dim=16)
gpt_neox = hf_model("GPTNeoXForCausalLM", tokens(), **TEXT, use_cache=False)

# Encoder-decoders
bart = hf_model(
    "BartForConditionalGeneration",
    prompted(tokens()),
    **STACKS,
    vocab_size=256,
    max_position_embeddings=32,
    use_cache=False,
)
moonshine = hf_model(
    "MoonshineForConditionalGeneration",
    prompted(noise("input_values", 1, 4000)),
    vocab_size=256,
    hidden_size=64,
    intermediate_size=128,
    encoder_num_hidden_layers=1,
    decoder_num_hidden_layers=1,
    encoder_num_attention_heads=4,
    decoder_num_attention_heads=4,
    use_cache=False,
)

# Audio
wav2vec2_bert = hf_model(
    "Wav2Vec2BertForCTC",
    noise("input_features", 1, 24, 32),
    **SMALL | {"num_hidden_layers": 1},
    feature_projection_input_dim=32,
    conv_depthwise_kernel_size=7,
    vocab_size=32,
)
hifigan = hf_model(
    "SpeechT5HifiGan",
    noise("spectrogram", 1, 12, 16),
    model_in_dim=16,
    upsample_initial_channel=32,
    upsample_rates=[4, 2],
    upsample_kernel_sizes=[8, 4],
    resblock_kernel_sizes=[3],
    resblock_dilation_sizes=[[1, 3]],
)

# Recurrent models
mamba = hf_model(
    "MambaForCausalLM",
    tokens(8),
    vocab_size=256,
    hidden_size=32,
    state_size=8,
    num_hidden_layers=1,
    use_cache=False,
)

NAMES = [name for name, value in list(globals().items()) if hasattr(value, "inputs")]
