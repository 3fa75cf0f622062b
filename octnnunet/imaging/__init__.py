"""Image files to arrays and back: formats, geometry and resampling."""
