"""Signs of life: work that does not show on the GPU. A file for each source. They can only postpone a reclaim."""
