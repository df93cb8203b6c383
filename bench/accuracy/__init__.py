"""Score opdiff's diagnosis, beside msprobe's table, on real dumps with planted faults."""
