"""The training loop that all networks share, its batches and its compiled steps."""
