"""Textures larger than memory: a pool of tiles that follows what the views need."""

from difftex.sampling.streamed import StreamedTexture
from difftex.streaming.cache import TileCache, Update
from difftex.streaming.conversion import make_tiled
from difftex.streaming.demand import feedback

__all__ = ["StreamedTexture", "TileCache", "Update", "feedback", "make_tiled"]
