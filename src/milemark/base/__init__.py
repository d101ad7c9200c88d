"""Errors, files, hashing, shards, progress and plug-ins: what every other package builds on."""
