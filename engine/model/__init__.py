"""Loading a frozen language model, and its forward pass."""
