"""The shapes that the WebGPU partitioner can keep in a texture."""

import math
from collections.abc import Sequence

#: The width, height and depth of the largest texture that the WebGPU partitioner plans for.
TEXTURE = 16384, 16384, 2048


def fits_texture(shape: Sequence[int]) -> bool:
    """Whether the WebGPU partitioner can hold this shape with four channels in each texel."""
    if len(shape) > 4:
        return False
    batch, channels, height, width = (1, 1, 1, 1, *shape)[-4:]
    extents = width, height, batch * math.ceil(channels / 4)
    return all(extent <= limit for extent, limit in zip(extents, TEXTURE, strict=True))
