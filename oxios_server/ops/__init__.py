"""Running a kernel as a service: listening, health, metrics, traces and backups."""
