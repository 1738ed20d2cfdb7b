"""make for coding agents. Every module here is private: the command and fleet.json are the interface."""
