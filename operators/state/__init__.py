"""A processor's state stores, their stored schema, and its migrations."""
