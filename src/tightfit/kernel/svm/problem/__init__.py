"""The problem that every support vector machine solves, and the checker of its solutions."""
