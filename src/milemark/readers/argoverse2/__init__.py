"""Argoverse 2 motion forecasting: a Parquet file of states, and a JSON map beside it."""
