"""Each path that users take, timed beside a baseline."""
