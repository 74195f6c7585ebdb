"""What stages do to machines: ordering them from a provider, adopting them, and removing them."""
