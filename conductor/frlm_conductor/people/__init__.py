"""Users and teams, and the credentials and machines that they have."""
