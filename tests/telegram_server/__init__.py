"""A Bot API server on loopback. It enforces Telegram's rules, and can fail as Telegram does."""
