"""What the conductor does for its clients: their orders, uploads and downloads."""
