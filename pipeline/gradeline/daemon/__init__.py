"""The long-running service behind `gradeline run` and `gradeline replay`."""
