"""Changes to the internals of Celery and its Redis transport."""
