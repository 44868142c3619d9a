"""Textures larger than memory."""
