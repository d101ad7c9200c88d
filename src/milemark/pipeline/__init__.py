"""The work of each stage, free of DVC, Prefect and tracking."""
