"""The commands, one to a module. They only parse and print, and import the rest lazily so that `--help` is instant.

They share `parsing`, `options`, `startup`, `messages` and `tables`.
"""
