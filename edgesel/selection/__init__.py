"""Removing a given number of channels by one method."""
