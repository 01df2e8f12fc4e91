"""What steps the environments and applies the updates. A driver knows nothing of files."""
