"""Links carry frames of bytes between two nodes."""
