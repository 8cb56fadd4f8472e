"""`fedmask search`: the paper's kernel size search, and a search within an int8 latency budget."""
