"""Self-configuring octree U-Nets that segment large 3D scans at native resolution."""

__version__ = "0.5.0"
