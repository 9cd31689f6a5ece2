"""One sequence, on the host: its prompt, its tokens, and the rules for its next token."""
