"""Forward selection: entry rules, the search and its result."""
