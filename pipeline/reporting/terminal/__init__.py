"""Text formatting, tables and charts for the terminal."""
