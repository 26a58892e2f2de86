"""Who does what, and when: synchronous state machines, with time and randomness passed in."""
