"""Errors, progress events, metrics and other plain data. Never imports torch."""
