"""`steerbot chat`: the same bot, with the terminal in Telegram's place."""
