"""Self-contained HTML pages with inline SVG charts, and no scripts or external resources."""
