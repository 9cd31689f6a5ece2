"""The interface's languages, and topics and texts in them."""
