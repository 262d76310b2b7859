"""What acts apart from a token's holder: agents, jobs, tasks and approved authority."""
