"""The steerbot command."""
