"""Rules that an evaluation has to keep, and their verdicts as text, JSON, JUnit XML and Markdown."""
