"""From a recording to its path, its road, and the rows that were driven well."""
