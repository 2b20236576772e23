"""What every other package builds on: findings, errors, child processes and files."""
