"""One module for each command, or group of commands. Heavy modules are imported only when a command runs."""
