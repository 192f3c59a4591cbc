"""The gateway: keys, limits and forwarding. It holds no ML library."""
