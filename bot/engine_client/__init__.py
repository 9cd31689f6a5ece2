"""The two ways to reach an engine: a child process, or workers behind a broker."""
