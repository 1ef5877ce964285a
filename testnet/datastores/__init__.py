"""Any data as a source of batches."""
