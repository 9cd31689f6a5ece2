"""All that reads or changes a story."""
