"""The generators behind `make generate`. They are no part of the package."""
