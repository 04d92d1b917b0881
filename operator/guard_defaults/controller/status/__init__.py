"""Each policy's conditions, with their Events and metrics."""
