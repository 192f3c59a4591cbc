"""Measures models on data whose right answers are known."""
