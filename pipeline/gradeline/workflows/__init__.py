"""The logic of the one-shot commands, without option parsing or printing."""
