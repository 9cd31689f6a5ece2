"""Stored jobs: the queue that runs them, and one module for each kind."""
