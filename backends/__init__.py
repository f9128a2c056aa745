"""Backends and generators for inference engines: one module or package per engine."""
