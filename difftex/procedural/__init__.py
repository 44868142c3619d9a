"""Noise, solid textures and waves."""
