"""What happened, what it cost and what to do next: as Markdown, and as one web page."""
