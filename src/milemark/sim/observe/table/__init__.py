"""The manoeuvre table: what would happen for each lateral offset and acceleration."""
