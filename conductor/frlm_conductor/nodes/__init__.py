"""The conductor's side of its links: who is let in, and what is done with what they say."""
