"""Issuing, rotating and serving the webhooks' certificate."""
