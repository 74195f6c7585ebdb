"""The state machines of frameworks and tasks. Pure decisions."""
