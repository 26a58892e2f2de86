"""The open market on Nostr (NIP-90): buying answers there, and giving them."""
