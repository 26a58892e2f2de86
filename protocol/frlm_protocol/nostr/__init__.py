"""Nostr: signed events, and the relays that carry them."""
