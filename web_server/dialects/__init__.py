"""Other servers' wire formats. Each module translates one to and from native requests, errors included."""
