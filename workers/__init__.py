"""The processes. `python -m workers ROLE` runs one; `celery -A workers ...` finds the app in `celery.py`."""
