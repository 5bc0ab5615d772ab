"""Architectures that measure how `port` does on what it was not written for.

Do not develop a rewrite against one. If you must, move it to wider.py and put another here.
"""

import timm
import torch
import transformers
from torch import nn
from zoo_parts import (
    AUDIO,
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

# Convolutional classifiers
regnet = hf_model(
    "RegNetForImageClassification",
    PIXELS,
    embedding_size=16,
    hidden_sizes=[32, 64],
    depths=[1, 2],
    groups_width=8,
    num_labels=10,
)
ghostnet = entry(
    lambda: timm.models.GhostNet(
        [[[3, 16, 16, 0, 1]], [[3, 48, 24, 0, 2]], [[5, 72, 40, 0.25, 2]]],
        num_classes=10,
        version="v2",
    ),
    noise("x", 1, 3, 64, 64),
)
edgenext = timm_model(
    "edgenext_xx_small",
    depths=(1, 1, 1, 1),
    global_block_counts=(0, 0, 1, 1),
    use_pos_emb=(False, False, True, False),
)

# Vision transformers and hybrids
deit = timm_model(
    "deit_tiny_distilled_patch16_224", img_size=64, embed_dim=64, depth=2, num_heads=4
)
swin_v2 = hf_model(
    "Swinv2ForImageClassification",
    PIXELS,
    image_size=64,
    embed_dim=32,
    depths=[2, 1],
    num_heads=[2, 4],
    window_size=4,
    num_labels=10,
)
fastvit = timm_model("fastvit_sa12", layers=(1, 1, 1, 1), embed_dims=(16, 32, 32, 64))

# Detection, segmentation and depth
rt_detr = hf_model(
    "RTDetrForObjectDetection",
    PIXELS,
    d_model=32,
    encoder_hidden_dim=32,
    encoder_in_channels=[32, 48],
    feat_strides=[8, 16],
    encode_proj_layers=[1],
    encoder_ffn_dim=64,
    encoder_attention_heads=2,
    decoder_in_channels=[32, 32],
    num_feature_levels=2,
    decoder_layers=1,
    decoder_ffn_dim=64,
    decoder_attention_heads=2,
    num_queries=8,
    num_labels=5,
    backbone_config=transformers.RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 48],
        depths=[1, 1, 1],
        layer_type="basic",
        out_indices=[2, 3],
    ),
)
owlvit = hf_model(
    "OwlViTForObjectDetection",
    lambda seed: {"input_ids": tokens()(seed)["input_ids"], **PIXELS(seed), **tokens()(seed)},
    text_config=TEXT | {"num_hidden_layers": 1, "bos_token_id": 1, "eos_token_id": 2},
    vision_config=VISION | {"num_hidden_layers": 1},
    projection_dim=64,
)
upernet = hf_model(
    "UperNetForSemanticSegmentation",
    PIXELS,
    hidden_size=32,
    num_labels=5,
    use_auxiliary_head=False,
    backbone_config=transformers.ConvNextConfig(
        num_stages=2, hidden_sizes=[16, 32], depths=[1, 1], out_indices=[1, 2]
    ),
)
maskformer = hf_model(
    "MaskFormerForInstanceSegmentation",
    PIXELS,
    fpn_feature_size=32,
    mask_feature_size=32,
    num_labels=5,
    decoder_config=transformers.DetrConfig(**STACKS, num_queries=8),
    backbone_config=transformers.ResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 48, 64],
        depths=[1, 1, 1, 1],
        layer_type="basic",
        out_indices=[1, 2, 3],
    ),
)
depth_anything = hf_model(
    "DepthAnythingForDepthEstimation",
    PIXELS,
    patch_size=16,
    reassemble_hidden_size=64,
    reassemble_factors=[2, 0.5],
    neck_hidden_sizes=[16, 32],
    fusion_hidden_size=32,
    head_hidden_size=16,
    backbone_config=transformers.Dinov2Config(
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        image_size=96,
        patch_size=16,
        out_indices=[1, 2],
        reshape_hidden_states=False,
    ),
)

# Images with text
siglip = hf_model(
    "SiglipModel",
    lambda seed: {"input_ids": tokens()(seed)["input_ids"], **PIXELS(seed)},
    text_config=TEXT | {"num_hidden_layers": 1, "bos_token_id": 1, "eos_token_id": 2},
    vision_config=VISION | {"num_hidden_layers": 1},
)

# Text encoders
bert_answers = hf_model(
    "BertForQuestionAnswering",
    lambda seed: {
        **tokens()(seed),
        "token_type_ids": (torch.arange(16) > 3 + seed % 4).long()[None],
    },
    **TEXT,
)
mobilebert = hf_model(
    "MobileBertForTokenClassification",
    tokens(),
    **TEXT,
    embedding_size=32,
    intra_bottleneck_size=32,
    num_feedforward_networks=2,
    num_labels=5,
)

# Decoders, without a cache
gemma3 = hf_model(
    "Gemma3ForCausalLM",
    tokens(),
    **DECODER,
    head_dim=16,
    query_pre_attn_scalar=16,
    sliding_window=4,
    layer_types=["sliding_attention", "full_attention"],
)
bloom = hf_model(
    "BloomForCausalLM",
    tokens(),
    vocab_size=256,
    hidden_size=64,
    n_layer=2,
    n_head=4,
    use_cache=False,
)

# Encoder-decoders
t5 = hf_model(
    "T5ForConditionalGeneration",
    prompted(tokens()),
    vocab_size=256,
    d_model=64,
    d_kv=16,
    d_ff=128,
    num_layers=1,
    num_heads=4,
    feed_forward_proj="gated-gelu",
    use_cache=False,
)
whisper = hf_model(
    "WhisperForConditionalGeneration",
    prompted(noise("input_features", 1, 16, 64)),
    **STACKS,
    vocab_size=256,
    num_mel_bins=16,
    max_source_positions=32,
    max_target_positions=16,
    use_cache=False,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
    decoder_start_token_id=1,
)

# Audio
wavlm = hf_model(
    "WavLMForSequenceClassification",
    noise("input_values", 1, 1600),
    **AUDIO,
    classifier_proj_size=32,
    num_labels=5,
)
audio_spectrogram = hf_model(
    "ASTForAudioClassification",
    noise("input_values", 1, 64, 32),
    **SMALL,
    max_length=64,
    num_mel_bins=32,
    num_labels=10,
)

# Recurrent models
gru = entry(lambda: nn.GRU(16, 32, batch_first=True, bidirectional=True), noise("input", 1, 4, 16))

NAMES = [name for name, value in list(globals().items()) if hasattr(value, "inputs")]
