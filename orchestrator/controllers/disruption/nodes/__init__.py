"""What a command reads of nodes, and does to them."""
