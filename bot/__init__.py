"""The Telegram bot, its storage and the command line. Nothing here imports torch."""
