"""Reading labelled texts, and fitting heads to them."""
