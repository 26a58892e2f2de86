"""What calls cost, and the limits that hold whatever the workers do."""
