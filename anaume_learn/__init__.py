"""Learns the mistakes of one scanner from pairs of read and true text."""
