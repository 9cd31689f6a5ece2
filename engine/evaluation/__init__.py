"""Measures control and fluency, with judges that decoding never sees."""
