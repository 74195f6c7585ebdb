"""What a flow does next. Pure decisions."""
