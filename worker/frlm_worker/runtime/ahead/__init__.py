"""For --look-ahead: runs a program on past the answers that have not come yet.

This happens in a second sandbox, the scout, and never in the program's own.
"""
