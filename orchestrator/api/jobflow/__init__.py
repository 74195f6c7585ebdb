"""Volcano's JobFlow."""
