"""From the record of one pass to tables."""
