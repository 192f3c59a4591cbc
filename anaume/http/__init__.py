"""HTTP plumbing that the gateway and the model server share."""
