"""Attribute models, and the feedback that says how hard each one steers."""
