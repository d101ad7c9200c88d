"""One module per log format, and the framing and decoding that they share."""
