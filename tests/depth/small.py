"""The suites' recipes on stand-ins, with fewer blocks where a file has to be lowered."""

from dataclasses import replace

from pytest_edgeconform import backends
from pytest_edgeconform.recipes.build import Build
from pytest_edgeconform.recipes.steps import Workplace
from pytest_edgeconform.recipes.variant import Variant
from suites.depth_anything_3 import model as da3_model
from suites.depth_anything_3.recipe import recipe as da3
from suites.depth_anything_v2 import model as v2_model
from suites.depth_anything_v2.recipe import recipe as v2

BLOCKS = 4


def build(recipe, *, standin=True, folders=None, settings=None, **params):
    """On the recipe's first backend."""
    first = recipe.backends[0]
    backend = backends.get(getattr(first, "backend", first))
    variant = Variant(recipe, backend, params, settings or {}, standin)
    return Build(variant, Workplace(folders=folders or {}))


def _short_v2(snapshot):
    net = v2_model.load_standin(snapshot, "small")
    del net.backbone.encoder.layer[BLOCKS:]
    net.backbone.out_indices = list(range(1, BLOCKS + 1))
    return net


def _short_da3(snapshot, code):
    net = da3_model.load_standin(snapshot, code)
    vit = net.backbone.pretrained
    # Two blocks without RoPE and the camera token, and two with them.
    vit.blocks = vit.blocks[vit.alt_start - 2 : vit.alt_start + 2]
    vit.alt_start = vit.rope_start = 2
    net.backbone.out_layers = list(range(BLOCKS))
    return net


V2 = replace(v2, standin=replace(v2.standin, load=_short_v2))
DA3 = replace(da3, standin=replace(da3.standin, load=_short_da3))
