"""Where worlds come from: logs, generated traffic and the synthetic demo."""
