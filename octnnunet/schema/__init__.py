"""What a plan, a training run and an exported model contain, and how released versions of them are read."""
