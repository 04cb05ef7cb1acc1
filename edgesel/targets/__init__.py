"""Timing on this machine and on boards. Never imports torch."""
