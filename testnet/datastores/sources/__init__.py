"""Any data as a source of batches, after which nothing asks what the data was."""
