"""`status --watch`: a live view in the terminal. It only reads; whoever starts it hands in the actions."""
