"""Multi-role jobs with retry and completion policies: a replacement for FrameworkController."""
