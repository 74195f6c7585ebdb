"""Changes to the internals of Celery, kombu and billiard.

For each one, `tests/workers/test_patches.py` fails when the library no longer needs it, or no longer fits it.
"""
