"""One module for each feature. An `InputError` raised in a handler is shown to the sender."""
