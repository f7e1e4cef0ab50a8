"""What users do: their records in the engine, and the experiments that they take part in."""
