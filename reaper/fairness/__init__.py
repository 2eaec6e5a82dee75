"""What one namespace does must not decide what happens to another."""
