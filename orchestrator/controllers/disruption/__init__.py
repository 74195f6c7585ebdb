"""Retires nodes: new capacity first, rolled back on failure."""
