"""The supervisor, the durable step, slots and budget, the journal and its state."""
