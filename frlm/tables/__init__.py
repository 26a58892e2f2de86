"""Tables that frlm writes."""
