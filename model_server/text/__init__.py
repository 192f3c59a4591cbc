"""Between the caller's text and the model's token ids."""
