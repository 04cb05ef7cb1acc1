"""Capture, channel groups, surgery and layer statistics."""
