"""One thin module per command. Each imports its heavy libraries only when it runs."""
