"""An event source for exchange rates, read from tick or bar files."""
