"""FrameworkController's Framework."""
