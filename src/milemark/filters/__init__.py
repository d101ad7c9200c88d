"""Rules that choose controlled agents and demonstrations, and the splits."""
