"""Getting text to Telegram: rendering, pacing, sending and streaming."""
