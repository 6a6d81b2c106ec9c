"""Jobs: a config resolved against its model and rules, or its templates."""
