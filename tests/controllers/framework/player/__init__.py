"""The parts of `play.py`, which plays the recorded cases."""
