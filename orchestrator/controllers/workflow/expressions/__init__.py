"""The expressions of conditional branches, in the language of the Go library `expr`."""
