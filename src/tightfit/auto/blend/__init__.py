"""Several models whose answers are combined, with weights from their out-of-fold answers."""
