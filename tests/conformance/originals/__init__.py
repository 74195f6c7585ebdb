"""Each drop-in controller, judged by the program that it replaces."""
