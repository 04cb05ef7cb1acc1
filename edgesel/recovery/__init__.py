"""Winning accuracy back after a cut: repair and distillation."""
