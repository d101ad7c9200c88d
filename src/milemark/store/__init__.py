"""Scene shards and their index."""
