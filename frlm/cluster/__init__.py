"""Workers and validators on a Ray cluster, in a number that follows the queue."""
