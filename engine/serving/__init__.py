"""Requests in, events out: the scheduler, the engine loop and its process."""
