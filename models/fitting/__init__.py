"""What is learned from the taught examples by cross-validation."""
