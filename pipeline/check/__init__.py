"""`afstream check`: validates the settings against a sample of the input topics, and writes nothing."""
