"""The HTTP API, one module for each view.

Model class names and each route's `name` are public: they are the schema names and operation ids.
"""
