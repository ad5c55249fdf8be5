"""A verdict as text, Markdown and JSON."""
