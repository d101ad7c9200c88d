"""nuPlan: log databases, cut into windows, and the maps of their cities."""
