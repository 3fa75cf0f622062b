"""What prediction writes for a batch of scans: masks, meshes, tables, and the page of masks to check."""
