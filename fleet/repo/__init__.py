"""All that fleet does with git. The host's git never reads a folder that a worker wrote."""
