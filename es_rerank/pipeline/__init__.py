"""From a query and its hits to a ranking: stages, pipelines, deadlines and safeguards."""
