"""Support vector machines and other kernel methods."""
