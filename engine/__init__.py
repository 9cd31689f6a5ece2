"""Text in, steered text out. Importing the package itself loads no torch."""
