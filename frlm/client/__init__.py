"""The client: starts runs on a conductor and follows them. Every front is a layer over this."""
