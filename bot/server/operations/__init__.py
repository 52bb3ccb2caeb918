"""What an operator needs of a running app: health, metrics, logs and retention."""
