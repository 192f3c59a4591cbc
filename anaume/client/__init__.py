"""What a Python program calls: the clients of a service, and a model in its own process."""
