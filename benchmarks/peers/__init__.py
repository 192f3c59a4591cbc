"""What people would assemble themselves. Each answers {"text"} with {"labels"}."""
