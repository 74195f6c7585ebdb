"""The dashboard: HTML made here, and a small script that keeps it current."""
