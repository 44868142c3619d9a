"""Bump, normal and displacement mapping."""
