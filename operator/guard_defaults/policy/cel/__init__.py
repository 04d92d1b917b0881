"""All the CEL that we hand to the API server."""
