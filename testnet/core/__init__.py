"""What every layer shares: errors, options, batches and cases."""
