"""Comparing pipelines on queries and judgments, with the code that serves."""
