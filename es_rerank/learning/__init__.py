"""Fitting a pipeline to judgments or clicks, away from the serving path."""
