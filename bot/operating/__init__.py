"""What an operator uses: health, metrics, checks and backups."""
