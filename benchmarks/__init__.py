"""Time a default call beside the loops that a careful user would write: ``make bench``."""
