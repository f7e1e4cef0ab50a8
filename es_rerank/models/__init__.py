"""Finding, preparing and running embedding models."""
