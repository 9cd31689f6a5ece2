"""Measures speed and memory. It needs only torch and transformers: `python -m engine.bench`."""
