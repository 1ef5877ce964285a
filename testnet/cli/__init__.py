"""The ``testnet`` command. Whatever it can refuse from its arguments alone, it refuses before it loads torch."""
