"""--look-ahead: calls that are asked before the program reaches them. Each is an early call."""
