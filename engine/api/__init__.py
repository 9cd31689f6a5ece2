"""What the bot and an engine share: messages, topics and text rules. Nothing here imports torch."""
