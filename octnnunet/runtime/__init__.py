"""What the package needs of the machine: devices, memory, threads, signals, safe writing and installed plug-ins."""
