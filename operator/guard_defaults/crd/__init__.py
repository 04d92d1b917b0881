"""The CustomResourceDefinition of GuardDefaults, which `make generate` writes into this package."""
