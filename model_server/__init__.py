"""Text to answers: tokenizing, scheduling, packing, backends and ranking."""
