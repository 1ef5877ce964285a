"""The plan, the one loop, and what the loop feeds."""
