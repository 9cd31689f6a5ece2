"""A batch of sequences, on the device: the KV cache and the decoding step."""
