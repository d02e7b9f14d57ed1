"""What every family builds on: certificates, input checks, compilation and threads."""
