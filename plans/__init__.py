"""The built-in presets, installed as `octnnunet.presets`."""
