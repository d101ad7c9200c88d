"""Run records, and their way into SQL and MLflow."""
