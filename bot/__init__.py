"""The Telegram bot, its storage and the command line. Only train, eval and bench load torch."""
