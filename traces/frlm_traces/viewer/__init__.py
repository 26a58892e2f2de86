"""The viewer: a page that follows a live run, or plays a finished one like a film."""
