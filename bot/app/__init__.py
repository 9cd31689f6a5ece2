"""Wires everything into one application, and connects that to Telegram."""
